//! This daemon's share of the group: the partitions it holds, and how far the queue has each.

use std::collections::{HashMap, HashSet};

use anyhow::{Context, Result};
use parking_lot::Mutex;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer, ConsumerContext, RebalanceProtocol};
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::topic_partition_list::TopicPartitionListElem as Entry;
use rdkafka::types::RDKafkaRespErr;
use rdkafka::{ClientConfig, ClientContext, Offset, TopicPartitionList};

use super::extent::{self, CALL_TIMEOUT};
use super::place::{Known, Partition, Place};
use crate::metrics::Counter;
use crate::net::kafka::Trouble;

pub type Client = BaseConsumer<Member>;

pub struct Member {
    pub trouble: Trouble,
    pub share: Mutex<Share>,
    pub properties: ClientConfig,
    pub gaps: Counter,
}

#[derive(Default)]
pub struct Share {
    /// What the queue has committed, of every partition that it ever took from.
    pub stored: HashMap<Partition, Place>,
    pub claims: HashMap<Partition, Claim>,
    /// Under `start_at: end`, how many partitions each topic had at the start. Later ones have no history to skip.
    pub history: HashMap<String, usize>,
    /// Counts assignments and revocations.
    pub changes: u64,
    /// Whether the latest change was an assignment, if only of nothing.
    pub is_assigned: bool,
    pub failure: Option<anyhow::Error>,
}

pub struct Claim {
    pub place: Place,
    /// The group's offset, as far as is known.
    committed: i64,
    /// The partition's end when it was assigned.
    pub end: i64,
}

impl Member {
    /// Tells the group of what the queue holds beyond the group's offsets.
    pub fn commit(&self, client: &Client, mode: CommitMode) -> KafkaResult<()> {
        let mut offsets = TopicPartitionList::new();
        for (partition, claim) in
            self.share.lock().claims.iter().filter(|(_, claim)| claim.place.next > claim.committed)
        {
            set_place(&mut offsets.add_partition(&partition.topic, partition.number), claim.place)?;
        }
        if offsets.count() == 0 { Ok(()) } else { client.commit(&offsets, mode) }
    }

    fn claim(&self, client: &Client, partitions: &TopicPartitionList) -> Result<()> {
        let claims = if partitions.count() == 0 { Vec::new() } else { self.resume(client, partitions)? };
        let mut starts = TopicPartitionList::new();
        for (partition, claim) in &claims {
            set_place(&mut starts.add_partition(&partition.topic, partition.number), claim.place)?;
        }
        // The group must know the lineage, and where `start_at: end` began, before anything is read.
        if starts.count() > 0 {
            client.commit(&starts, CommitMode::Sync)?;
        }
        match client.rebalance_protocol() {
            RebalanceProtocol::Cooperative => client.incremental_assign(&starts)?,
            _ => client.assign(&starts)?,
        }
        let mut share = self.share.lock();
        share.claims.extend(claims);
        tracing::info!(partitions = share.claims.len(), "joined the consumer group");
        Ok(())
    }

    fn resume(&self, client: &Client, partitions: &TopicPartitionList) -> Result<Vec<(Partition, Claim)>> {
        let offsets = client.committed_offsets(partitions.clone(), CALL_TIMEOUT)?;
        let firsts = extent::edges(client, partitions, Offset::Beginning)?;
        let ends = extent::edges(client, partitions, Offset::End)?;
        let (entries, share, mut claims) = (offsets.elements(), self.share.lock(), Vec::new());
        let read_by_group = entries.iter().filter(|entry| offset_of(entry).is_some()).map(Entry::topic);
        let read_before: HashSet<_> = read_by_group.chain(share.stored.keys().map(|known| &*known.topic)).collect();
        for entry in &entries {
            entry.error()?;
            let (partition, committed) = (partition_of(entry), offset_of(entry).map(|at| (at, entry.metadata())));
            let (&first, &end) = firsts.get(&partition).zip(ends.get(&partition)).context("a partition is missing")?;
            let has_history = share.history.get(entry.topic()).is_some_and(|&count| count > partition.number as usize);
            let known = Known {
                committed,
                stored: share.stored.get(&partition).copied(),
                first,
                end: match committed {
                    Some((at, _)) if at > end => extent::end_with_open_transactions(&self.properties, &partition)?,
                    _ => end,
                },
                skips_history: has_history && !read_before.contains(entry.topic()),
            };
            let (place, lost) = known.resume(fastrand::u64(..));
            if lost > 0 {
                self.gaps.inc();
                let (topic, partition) = (entry.topic(), entry.partition());
                tracing::error!(topic, partition, "Kafka deleted up to {lost} messages before they were read");
            }
            claims.push((partition, Claim { place, committed: place.next, end }));
        }
        Ok(claims)
    }

    fn release(&self, client: &Client, partitions: &TopicPartitionList) -> Result<()> {
        if let Err(error) = self.commit(client, CommitMode::Sync) {
            tracing::warn!("the next owner of these partitions will read some records again: {error}");
        }
        self.share.lock().claims.retain(|held, _| partitions.find_partition(&held.topic, held.number).is_none());
        match client.rebalance_protocol() {
            RebalanceProtocol::Cooperative => Ok(client.incremental_unassign(partitions)?),
            _ => Ok(client.unassign()?),
        }
    }
}

impl ConsumerContext for Member {
    fn rebalance(&self, client: &Client, event: RDKafkaRespErr, partitions: &mut TopicPartitionList) {
        let is_assigned = event == RDKafkaRespErr::RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS;
        let outcome = match is_assigned {
            true => self.claim(client, partitions).context("cannot take over partitions"),
            false => self.release(client, partitions).context("cannot hand over partitions"),
        };
        if is_assigned && outcome.is_err() {
            // The client can't even leave the group until it has had an answer.
            _ = match client.rebalance_protocol() {
                RebalanceProtocol::Cooperative => client.incremental_assign(&TopicPartitionList::new()),
                _ => client.unassign(),
            };
        }
        let mut share = self.share.lock();
        share.changes += 1;
        share.is_assigned = is_assigned;
        share.failure = share.failure.take().or(outcome.err());
    }

    fn commit_callback(&self, result: KafkaResult<()>, offsets: &TopicPartitionList) {
        let mut share = self.share.lock();
        for entry in offsets.elements().iter().filter(|entry| result.is_ok() && entry.error().is_ok()) {
            if let Some((claim, offset)) = share.claims.get_mut(&partition_of(entry)).zip(offset_of(entry)) {
                claim.committed = offset;
            }
        }
    }
}

impl ClientContext for Member {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        self.trouble.log(level, facility, message);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.trouble.error(error, reason);
    }
}

fn set_place(entry: &mut Entry<'_>, place: Place) -> KafkaResult<()> {
    entry.set_metadata(place.metadata());
    entry.set_offset(Offset::Offset(place.next))
}

pub fn offset_of(entry: &Entry<'_>) -> Option<i64> {
    entry.offset().to_raw().filter(|offset| *offset >= 0)
}

pub fn partition_of(entry: &Entry<'_>) -> Partition {
    Partition { topic: entry.topic().to_owned(), number: entry.partition() }
}
