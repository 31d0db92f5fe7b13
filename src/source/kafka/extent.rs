//! What the brokers hold: which partitions there are, and where each begins and ends.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::{Context, Result};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::{ClientConfig, Offset, TopicPartitionList};

use super::member::{Client, offset_of, partition_of};
use super::place::Partition;
use crate::net::kafka::setup_error;

pub const CALL_TIMEOUT: Duration = Duration::from_secs(20);

/// How many partitions each topic has.
pub fn partition_counts(client: &Client) -> Result<HashMap<String, usize>> {
    let blame = |error| client.context().trouble.blame_call(error).context("cannot list the topics");
    let metadata = client.fetch_metadata(None, CALL_TIMEOUT).map_err(blame)?;
    Ok(metadata.topics().iter().map(|topic| (topic.name().to_owned(), topic.partitions().len())).collect())
}

/// The [`Offset::Beginning`] or [`Offset::End`] of each partition, in one request to each broker.
pub fn edges(client: &Client, partitions: &TopicPartitionList, edge: Offset) -> Result<HashMap<Partition, i64>> {
    let mut wanted = partitions.clone();
    wanted.set_all_offsets(edge)?;
    let found = client.offsets_for_times(wanted, CALL_TIMEOUT)?;
    let mut edges = HashMap::new();
    for entry in found.elements() {
        entry.error()?;
        edges.insert(partition_of(&entry), offset_of(&entry).context("a broker gave no offset for a partition")?);
    }
    Ok(edges)
}

/// A client that reads only committed transactions is told that a partition ends where an open one begins.
pub fn end_with_open_transactions(properties: &ClientConfig, partition: &Partition) -> Result<i64> {
    let mut properties = properties.clone();
    properties.set("isolation.level", "read_uncommitted").remove("group.id");
    let client: BaseConsumer = properties.create().map_err(setup_error)?;
    Ok(client.fetch_watermarks(&partition.topic, partition.number, CALL_TIMEOUT)?.1)
}
