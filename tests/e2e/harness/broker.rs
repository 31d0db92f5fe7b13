//! Makes, fills and reads topics on a real Kafka broker.

use std::collections::BTreeMap;
use std::time::Duration;

use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::message::Headers;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::{ClientConfig, Message as _, Offset, TopicPartitionList};
use serde_json::Value;
use shipq::stop::runtime;

use super::eventually;
use super::servers::{Server, unique_name};

const TIMEOUT: Duration = Duration::from_secs(120);

#[derive(Debug)]
pub struct Message {
    pub partition: i32,
    pub key: Option<String>,
    pub value: String,
    pub headers: BTreeMap<String, String>,
}

pub struct Topic {
    pub name: String,
    pub broker: String,
    partitions: i32,
}

impl Topic {
    pub fn new(server: &Server, partitions: i32, settings: &[(&str, &str)]) -> Self {
        let topic = Self::missing(server, partitions);
        topic.create(settings);
        topic
    }

    pub fn missing(server: &Server, partitions: i32) -> Self {
        Self { name: unique_name("logs"), broker: server.get("KAFKA_BROKER").to_owned(), partitions }
    }

    pub fn create(&self, settings: &[(&str, &str)]) {
        let admin: AdminClient<DefaultClientContext> = self.properties().create().unwrap();
        let topic = NewTopic::new(&self.name, self.partitions, TopicReplication::Fixed(1));
        let topic = settings.iter().fold(topic, |topic, (name, value)| topic.set(name, value));
        let options = AdminOptions::new().request_timeout(Some(TIMEOUT)).operation_timeout(Some(TIMEOUT));
        runtime().block_on(admin.create_topics([&topic], &options)).unwrap().remove(0).unwrap();
        eventually("the topic has a leader", || admin.inner().fetch_watermarks(&self.name, 0, TIMEOUT).is_ok());
    }

    /// The options of a destination that writes to it.
    pub fn destination(&self) -> String {
        format!("type: kafka, brokers: ['{}'], topic: {}", self.broker, self.name)
    }

    /// Spreads the values over the partitions.
    pub fn write<'a>(&self, values: impl IntoIterator<Item = &'a [u8]>) {
        let producer: BaseProducer = self.properties().set("enable.idempotence", "true").create().unwrap();
        for (value, partition) in values.into_iter().zip((0..self.partitions).cycle()) {
            producer.send(BaseRecord::<(), _>::to(&self.name).partition(partition).payload(value)).unwrap();
        }
        producer.flush(TIMEOUT).unwrap();
    }

    /// Writes one message in a transaction that stays open.
    pub fn open_transaction(&self) -> BaseProducer {
        let producer: BaseProducer = self.properties().set("transactional.id", &self.name).create().unwrap();
        producer.init_transactions(TIMEOUT).and_then(|()| producer.begin_transaction()).unwrap();
        producer.send(BaseRecord::<(), _>::to(&self.name).payload("open")).unwrap();
        producer.flush(TIMEOUT).unwrap();
        producer
    }

    /// All that a `read_committed` consumer sees.
    pub fn read(&self) -> Vec<Message> {
        let consumer = self.consumer("reader");
        consumer.assign(&self.every_partition(Offset::Beginning)).unwrap();
        let (mut messages, mut ended) = (Vec::new(), 0);
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        while ended < self.partitions {
            match consumer.poll(TIMEOUT).expect("the topic has an end") {
                Ok(message) => messages.push(Message {
                    partition: message.partition(),
                    key: message.key().map(text),
                    value: text(message.payload().unwrap()),
                    headers: message
                        .headers()
                        .iter()
                        .flat_map(|all| all.iter())
                        .map(|one| (one.key.to_owned(), text(one.value.unwrap())))
                        .collect(),
                }),
                Err(KafkaError::PartitionEOF(_)) => ended += 1,
                Err(error) => panic!("{error}"),
            }
        }
        messages
    }

    pub fn records(&self) -> Vec<Value> {
        self.read().iter().map(|message| serde_json::from_str(&message.value).unwrap()).collect()
    }

    /// The offset and metadata that `group` has committed for each partition that has any.
    pub fn committed(&self, group: &str) -> Vec<(i64, String)> {
        let offsets = self.consumer(group).committed_offsets(self.every_partition(Offset::Invalid), TIMEOUT).unwrap();
        let entries =
            offsets.elements().into_iter().map(|entry| (entry.offset().to_raw().unwrap(), entry.metadata().to_owned()));
        entries.filter(|(offset, _)| *offset >= 0).collect()
    }

    /// Moves the offset of a group that has no members in the first partition.
    pub fn commit(&self, group: &str, offset: i64, metadata: &str) {
        let mut offsets = TopicPartitionList::new();
        offsets.add_partition(&self.name, 0).set_metadata(metadata);
        offsets.set_all_offsets(Offset::Offset(offset)).unwrap();
        let consumer = self.consumer(group);
        eventually("the group takes the offset", || consumer.commit(&offsets, CommitMode::Sync).is_ok());
    }

    /// Deletes each partition's messages before `offset`, as retention does.
    pub fn delete_before(&self, offset: i64) {
        let admin: AdminClient<DefaultClientContext> = self.properties().create().unwrap();
        runtime()
            .block_on(admin.delete_records(&self.every_partition(Offset::Offset(offset)), &AdminOptions::new()))
            .unwrap();
    }

    fn every_partition(&self, offset: Offset) -> TopicPartitionList {
        let mut partitions = TopicPartitionList::new();
        partitions.add_partition_range(&self.name, 0, self.partitions - 1);
        partitions.set_all_offsets(offset).unwrap();
        partitions
    }

    fn consumer(&self, group: &str) -> BaseConsumer {
        let mut properties = self.properties();
        properties.set("group.id", group).set("enable.auto.commit", "false").set("isolation.level", "read_committed");
        properties.set("enable.partition.eof", "true").set("fetch.wait.max.ms", "10").create().unwrap()
    }

    fn properties(&self) -> ClientConfig {
        ClientConfig::from_iter([("bootstrap.servers".to_owned(), self.broker.clone())])
    }
}
