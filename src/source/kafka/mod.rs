//! The `kafka` source: a member of a consumer group, which commits an offset only once the queue has.

mod extent;
mod harvest;
mod member;
mod place;
mod reader;

use anyhow::{Result, ensure};
use rdkafka::ClientConfig;
use schemars::JsonSchema;
use serde::Deserialize;

use self::reader::Reader;
use super::{Build, Context, Source};
use crate::config::{Both, StartAt};
use crate::net::kafka::{Settings, validate_topic};

const DEFAULTS: [(&str, &str); 8] = [
    // How long a killed member's partitions go unread.
    ("session.timeout.ms", "10000"),
    // How soon a new topic or partition is noticed.
    ("topic.metadata.refresh.interval.ms", "30000"),
    ("queued.max.messages.kbytes", "4096"),
    // A whole fetch is unpacked at once, and each message in it then takes several hundred bytes.
    ("fetch.max.bytes", "1000000"),
    ("fetch.queue.backoff.ms", "20"),
    ("fetch.wait.max.ms", "2000"),
    ("isolation.level", "read_committed"),
    ("check.crcs", "true"),
];

pub type Config = Both<Options, Settings>;

/// Reads Kafka topics in a consumer group.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[schemars(rename = "KafkaSource")]
pub struct Options {
    topics: Vec<Topic>,
    /// The consumer group. Its members share the partitions.
    group: String,
    /// Where to start in a topic that the group has never read: `beginning` (the default) or `end`.
    start_at: Option<StartAt>,
}

/// A topic's name, or a regular expression that starts with `^`.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(rename = "KafkaTopic")]
struct Topic(String);

impl TryFrom<String> for Topic {
    type Error = anyhow::Error;

    fn try_from(name: String) -> Result<Self> {
        if !name.starts_with('^') {
            validate_topic(name.as_bytes())?;
        }
        Ok(Self(name))
    }
}

impl Build for Config {
    fn build(&self, _: &Context) -> Result<Box<dyn Source>> {
        Ok(Box::new(Kafka { options: self.0.clone(), properties: properties(self)? }))
    }

    fn check(&self) -> Result<()> {
        properties(self).map(drop)
    }
}

fn properties(Both(options, settings): &Config) -> Result<ClientConfig> {
    ensure!(!options.topics.is_empty(), "`topics` is empty");
    ensure!(!options.group.is_empty(), "`group` is empty");
    let fixed = [
        ("group.id", options.group.as_str()),
        ("enable.auto.commit", "false"),
        ("enable.partition.eof", "false"),
        // The client would skip deleted messages in silence. After the error, the next start reports the gap.
        ("auto.offset.reset", "error"),
    ];
    let option =
        |wanted: &str| settings.options.iter().find(|(name, _)| name == wanted).map(|(_, value)| value.expose());
    let applies = |&(name, _): &(&str, &str)| match name {
        // Under Kafka 4's group protocol the broker sets the session's timeout, and the client refuses to have one.
        "session.timeout.ms" => option("group.protocol") != Some("consumer"),
        // The client refuses a fetch that is smaller than a message, and left alone picks one that fits.
        "fetch.max.bytes" => option("message.max.bytes").is_none(),
        _ => true,
    };
    let defaults = Vec::from_iter(DEFAULTS.into_iter().filter(applies));
    settings.properties(&defaults, &fixed)
}

struct Kafka {
    options: Options,
    properties: ClientConfig,
}

impl Source for Kafka {
    fn run(self: Box<Self>, cx: &Context) -> Result<()> {
        let topics: Vec<_> = self.options.topics.iter().map(|topic| topic.0.as_str()).collect();
        let mut reader = Reader::join(&self.properties, &topics, self.options.start_at == Some(StartAt::End), cx)?;
        let outcome = reader.run();
        reader.leave();
        outcome
    }
}

#[cfg(test)]
mod tests {
    use rdkafka::consumer::BaseConsumer;

    use super::*;

    #[test]
    fn no_default_clashes_with_an_option() {
        for option in ["message.max.bytes: '2000000'", "group.protocol: consumer"] {
            let yaml = format!("{{brokers: ['127.0.0.1:1'], topics: [a], group: g, options: {{{option}}}}}");
            let mut properties = properties(&crate::config::from_yaml(&yaml, "/".as_ref()).unwrap()).unwrap();
            properties.remove("bootstrap.servers").create::<BaseConsumer>().unwrap();
        }
    }
}
