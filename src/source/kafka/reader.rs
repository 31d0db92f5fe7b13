//! The loop: gather messages, make them durable in the queue with their offsets, then tell the group.

use std::sync::mpsc;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result};
use parking_lot::Mutex;
use rdkafka::ClientConfig;
use rdkafka::consumer::{CommitMode, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use shipq_storage::StateUpdate;

use super::extent;
use super::harvest::Harvest;
use super::member::{Client, Member, Share, offset_of, partition_of};
use super::place::Place;
use crate::net::kafka::{Trouble, setup_error};
use crate::source::Context;
use crate::stop::runtime;

/// Bounds how late the order to stop is noticed.
const IDLE_WAIT: Duration = Duration::from_millis(500);
/// How long a message waits for others to share its sync.
const LINGER: Duration = Duration::from_millis(100);
const LEAVE_WAIT: Duration = Duration::from_secs(3);
const WARNING_INTERVAL: Duration = Duration::from_secs(60);

pub struct Reader<'a> {
    client: Client,
    cx: &'a Context,
    harvest: Harvest,
    warned_at: Option<Instant>,
}

impl<'a> Reader<'a> {
    pub fn join(properties: &ClientConfig, topics: &[&str], starts_at_end: bool, cx: &'a Context) -> Result<Self> {
        let read = |(key, value): &(Vec<u8>, Vec<u8>)| {
            serde_json::from_slice(key).ok().zip(serde_json::from_slice(value).ok())
        };
        // State that doesn't read is that of a source of another type, which had this name before.
        let share = Share { stored: cx.intake.state()?.iter().filter_map(read).collect(), ..Share::default() };
        let gaps = cx.intake.metrics().gaps.clone();
        let member =
            Member { trouble: Trouble::default(), share: Mutex::new(share), properties: properties.clone(), gaps };
        let client: Client = properties.create_with_context(member).map_err(setup_error)?;
        if starts_at_end {
            client.context().share.lock().history = extent::partition_counts(&client)?;
        }
        client.subscribe(topics).context("cannot subscribe to the topics")?;
        Ok(Self { client, cx, harvest: Harvest::default(), warned_at: None })
    }

    pub fn run(&mut self) -> Result<()> {
        let mut was_busy = false;
        while !self.cx.stop.is_stopped() {
            let gathered = self.gather();
            self.store()?;
            gathered?;
            let is_busy = !self.harvest.positions.is_empty();
            if self.cx.once || was_busy && !is_busy {
                self.pass_markers()?;
            }
            was_busy = is_busy;
            self.notice_recovery();
            // A commit that fails is made again in the next turn.
            _ = self.client.context().commit(&self.client, CommitMode::Async);
            if self.cx.once && self.has_caught_up() {
                break;
            }
        }
        Ok(())
    }

    /// Commits the offsets and hands the partitions over, but doesn't wait for brokers that are down.
    pub fn leave(self) {
        let (client, (left, waiting)) = (self.client, mpsc::channel::<()>());
        if std::thread::Builder::new().name("kafka-leave".into()).spawn(move || drop((client, left))).is_ok() {
            _ = waiting.recv_timeout(LEAVE_WAIT);
        }
    }

    fn gather(&mut self) -> Result<()> {
        let member = self.client.context().clone();
        let (changes, max_bytes) = (member.share.lock().changes, self.cx.intake.block_bytes());
        let (mut wait, mut deadline) = (IDLE_WAIT, None);
        self.harvest.clear();
        while self.harvest.bytes() < max_bytes {
            let polled = self.client.poll(wait).map(|polled| polled.map(|message| self.harvest.push(&message)));
            match polled {
                Some(Ok(())) => {
                    deadline.get_or_insert_with(|| Instant::now() + LINGER);
                    wait = Duration::ZERO;
                }
                Some(Err(error)) => return self.weather(error),
                None => {
                    wait =
                        deadline.map_or(Duration::ZERO, |deadline| deadline.saturating_duration_since(Instant::now()));
                    if wait.is_zero() || member.share.lock().changes != changes {
                        break;
                    }
                }
            }
        }
        member.share.lock().failure.take().map_or(Ok(()), Err)
    }

    /// The client gets over most errors by itself.
    fn weather(&mut self, error: KafkaError) -> Result<()> {
        let code = error.rdkafka_error_code().unwrap_or(Code::Unknown);
        let cause = self.client.context().trouble.latest_or(code).context("cannot read from Kafka");
        let is_passing = matches!(code, Code::BrokerTransportFailure | Code::Resolve | Code::PollExceeded);
        // After damaged messages the client goes on from whatever offset it finds, and so might skip some.
        let has_lost_its_place = matches!(code, Code::AutoOffsetReset | Code::BadMessage | Code::BadCompression);
        if has_lost_its_place || matches!(error, KafkaError::MessageConsumptionFatal(_)) || self.cx.once && !is_passing
        {
            return Err(cause);
        }
        // A missing topic or a refused group leaves the member without partitions.
        if code == Code::AllBrokersDown || !is_passing && !self.client.context().share.lock().is_assigned {
            *self.cx.failure.lock() = Some(format!("{cause:#}"));
        }
        if self.warned_at.is_none_or(|at| at.elapsed() > WARNING_INTERVAL) {
            self.warned_at = Some(Instant::now());
            tracing::warn!("{cause:#}");
        }
        Ok(())
    }

    /// A topic may be quiet for hours, so the brokers are asked rather than waited for.
    fn notice_recovery(&self) {
        if self.cx.failure.lock().is_none() {
            return;
        }
        let (is_assigned, topic) = {
            let share = self.client.context().share.lock();
            (share.is_assigned, share.claims.keys().next().map(|partition| partition.topic.clone()))
        };
        if is_assigned && self.client.fetch_metadata(topic.as_deref(), IDLE_WAIT).is_ok() {
            *self.cx.failure.lock() = None;
        }
    }

    fn store(&mut self) -> Result<()> {
        let (intake, member) = (&self.cx.intake, self.client.context());
        let places: Vec<_> = {
            let share = member.share.lock();
            let held = self.harvest.positions.iter().filter_map(|(partition, next)| {
                Some((partition, Place { next: *next, ..share.claims.get(partition)?.place }))
            });
            held.collect()
        };
        // Messages of partitions that have just been revoked are their next owner's to read.
        if places.is_empty() {
            return Ok(());
        }
        let mut updates = Vec::new();
        for (partition, place) in &places {
            updates.push(StateUpdate { key: serde_json::to_vec(partition)?, value: Some(serde_json::to_vec(place)?) });
        }
        let origins = self.harvest.origins(intake);
        let blocks = self.harvest.blocks(&origins, crate::host::now_us());
        runtime().block_on(async { intake.committed(intake.append(&blocks, &updates).await?).await })?;

        let mut share = member.share.lock();
        for (partition, place) in places {
            share.stored.insert(partition.clone(), place);
            share.claims.entry(partition.clone()).and_modify(|claim| claim.place = place);
        }
        Ok(())
    }

    /// Moves on to the client's position, which is past the markers that end transactions. Left unread, they would
    /// show as lag, and as a gap once they are deleted. Every message that was polled must have been stored.
    fn pass_markers(&self) -> Result<()> {
        let (positions, mut share) = (self.client.position()?, self.client.context().share.lock());
        for entry in positions.elements() {
            if let Some((claim, position)) = share.claims.get_mut(&partition_of(&entry)).zip(offset_of(&entry)) {
                claim.place.next = claim.place.next.max(position);
            }
        }
        Ok(())
    }

    fn has_caught_up(&self) -> bool {
        let share = self.client.context().share.lock();
        share.is_assigned && share.claims.values().all(|claim| claim.place.next >= claim.end)
    }
}
