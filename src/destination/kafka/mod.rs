//! The `kafka` destination: an idempotent producer, or with `exactly_once` a transactional one.

mod headers;
mod link;
mod marker;
mod message;
mod placement;
mod producer;
mod topic;
mod transport;
mod verdict;

use anyhow::{Result, ensure};
use rdkafka::ClientConfig;
use schemars::JsonSchema;
use serde::Deserialize;

use self::message::{Format, MessageWriter, TopicTemplate};
use self::placement::Placement;
use self::transport::{Kafka, Setup};
use self::verdict::Oversize;
use super::{Build, Context};
use crate::config::Both;
use crate::deliver::Destination;
use crate::deliver::stream::Streaming;
use crate::net::kafka::Settings;
use crate::template::Template;

const DEFAULTS: [(&str, &str); 8] = [
    ("enable.idempotence", "true"),
    ("acks", "all"),
    // After this the delivery loop takes over, and shows the error.
    ("message.timeout.ms", "30000"),
    ("topic.metadata.propagation.max.ms", "5000"),
    // The topic's own limit decides. Brokers close the connection on a request over 100 MiB.
    ("message.max.bytes", "100000000"),
    // The requests in flight are the bound.
    ("queue.buffering.max.messages", "0"),
    // Long enough for a whole request to be handed over, which then leaves at one go.
    ("linger.ms", "10"),
    ("batch.num.messages", "100000"),
];

pub type Config = Both<Options, Settings>;

/// Produces a message for each record.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[schemars(rename = "KafkaDestination")]
pub struct Options {
    topic: TopicTemplate,
    /// The message key, such as `{_host}`. One that comes out empty is no key.
    key: Option<Template>,
    /// By default `key` if there is one; otherwise runs of records go to the partitions in turn.
    partitioner: Option<Partitioner>,
    #[serde(default)]
    compression: Compression,
    #[serde(default)]
    format: Format,
    #[serde(default)]
    oversize: Oversize,
    /// Uses transactions, so that a `read_committed` consumer sees each record once.
    #[serde(default)]
    exactly_once: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Partitioner {
    /// A random partition for each record.
    Random,
    /// By the key, as the Java client does it.
    Key,
    /// By a hash of the message's value.
    ValueHash,
}

#[derive(Debug, Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(rename = "KafkaCompression")]
enum Compression {
    #[default]
    None,
    Gzip,
    Snappy,
    Lz4,
    Zstd,
}

impl Build for Config {
    fn build(&self, cx: &Context) -> Result<Box<dyn Destination>> {
        let Both(options, settings) = self;
        let mut properties = options.properties(settings)?;
        let named = properties.get("transactional.id").map(str::to_owned);
        ensure!(named.is_none() || options.exactly_once, "options: `transactional.id` needs `exactly_once: true`");
        properties.remove("transactional.id");
        // New for each start, so that copies of a data folder never fence each other off. A round that a crash
        // interrupted is settled under the name in its plan.
        let fresh = || format!("shipq-{}-{}-{:016x}", cx.task, cx.name, uuid::Uuid::new_v4().as_u64_pair().1);
        let kafka = Kafka::new(Setup {
            properties,
            writer: MessageWriter::new(&options.topic, options.key.as_ref(), options.format),
            is_named: named.is_some(),
            transaction: options.exactly_once.then(|| named.unwrap_or_else(fresh)),
            placement: options.placement(settings),
            has_keys: options.key.is_some(),
            oversize: options.oversize,
            oversize_total: cx
                .metrics
                .counter("kafka_oversize_dropped_total", "Records discarded by `oversize: drop`."),
            stop: cx.stop.clone(),
        })?;
        Ok(Streaming::boxed(kafka, cx.batch.size, cx.stop.clone()))
    }

    fn target(&self) -> String {
        format!("topic {} at {}", self.0.topic.0.as_str(), self.1.broker_list())
    }
}

impl Options {
    fn placement(&self, settings: &Settings) -> Placement {
        match self.partitioner {
            Some(Partitioner::ValueHash) => Placement::ValueHash,
            None if self.key.is_none() && settings.options.get("partitioner").is_none() => Placement::InTurn,
            _ => Placement::Client,
        }
    }

    fn properties(&self, settings: &Settings) -> Result<ClientConfig> {
        ensure!(self.partitioner != Some(Partitioner::Key) || self.key.is_some(), "`partitioner: key` needs a `key`");
        let compression = format!("{:?}", self.compression).to_lowercase();
        let mut defaults = [&DEFAULTS[..], &[("compression.type", &compression)]].concat();
        if matches!(self.compression, Compression::Gzip) {
            // The usual level doubles the cost of shipping.
            defaults.push(("compression.level", "1"));
        }
        match self.partitioner {
            Some(Partitioner::Random) => {
                defaults.extend([("partitioner", "random"), ("sticky.partitioning.linger.ms", "0")])
            }
            _ => defaults.push(("partitioner", "murmur2_random")),
        }
        let properties = settings.properties(&defaults, &[("delivery.report.only.error", "false")])?;
        ensure!(
            properties.get("acks") != Some("0"),
            "options: with `acks: 0`, nothing tells that a record has arrived"
        );
        // Some properties are checked against each other only when a client is made. This one connects to nothing.
        let mut trial = properties.clone();
        trial.remove("bootstrap.servers");
        if self.exactly_once {
            trial.set("transactional.id", "trial");
        }
        if !settings.options.is_empty() {
            producer::Producer::new(&trial).map_err(|error| error.context("options"))?;
        }
        Ok(properties)
    }
}
