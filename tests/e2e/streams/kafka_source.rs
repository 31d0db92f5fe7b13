use std::collections::BTreeSet;
use std::ops::Range;

use serde_json::Value;

use super::receiver::{Receiver, ok, reply};
use super::{dead_letters, site};
use crate::harness::broker::Topic;
use crate::harness::servers::Server;
use crate::harness::{Site, assert_each_once, eventually, free_port, numbered_lines, seqs};

/// A daemon in the group that is named after `topic`.
fn tier(topic: &Topic, source: &str, destination: &str) -> Site {
    let Topic { name, broker, .. } = topic;
    Site::with_config(&format!(
        "data_dir: data
tasks:
  tier:
    sources:
      agents: {{type: kafka, brokers: ['{broker}'], topics: [{name}], group: {name}, {source}}}
    destinations:
      out: {{batch: {{interval: 20ms}}, {destination}}}
"
    ))
}

const PARSED: &str = "type: stdout, processors: [{type: json}]";

fn new_topic(partitions: i32) -> Topic {
    Topic::new(&Server::shared("kafka"), partitions, &[])
}

fn fill(topic: &Topic, numbers: Range<u64>) {
    topic.write(numbered_lines(numbers).lines().map(str::as_bytes));
}

#[test]
#[ignore = "needs kafka"]
fn records_from_an_agent_get_their_fields_and_id_back() {
    for format in ["json", "text"] {
        let (first, second) = (new_topic(1), new_topic(1));
        let options = format!("format: {format}, exactly_once: true, processors: [{{type: time, field: time}}]");
        let agent = site(&format!("{}, {options}", first.destination()), &numbered_lines(0..100));
        agent.config(
            &std::fs::read_to_string(agent.path("shipq.yaml"))
                .unwrap()
                .replace("[app.log]", "[app.log], fields: {_host: agent}"),
        );
        agent.once();
        tier(&first, "", &format!("{}, format: {format}", second.destination())).once();

        let content =
            |topic: &Topic| Vec::from_iter(topic.read().into_iter().map(|message| (message.value, message.headers)));
        let passed_on = content(&second);
        assert_eq!((passed_on.len(), &passed_on), (100, &content(&first)));
        let described = format!("{:?}", passed_on[0]);
        assert!(
            ["agent", "app.log", "2027-01-01T00:00:00.000000Z"].iter().all(|part| described.contains(part)),
            "{described}"
        );
    }
}

#[test]
#[ignore = "needs kafka"]
fn a_restored_record_that_is_refused_becomes_a_dead_letter() {
    let topic = new_topic(1);
    site(&topic.destination(), &[numbered_lines(0..9), "{\"poison\":1}\n".into()].concat()).once();
    let server = Receiver::start(|call| if call.body.contains("poison") { reply("400 No", "") } else { ok() });
    let tier = tier(&topic, "", &format!("type: http, urls: ['{}']", server.url));
    tier.once();
    assert_each_once(seqs(&server.accepted()), 0..9);
    assert!(dead_letters(&tier)[0]["raw"].as_str().unwrap().contains("poison"));
}

#[test]
#[ignore = "needs kafka"]
fn other_messages_are_text() {
    let topic = new_topic(1);
    topic.write([&b"\xef\xbb\xbfone\r\n"[..], b"", b"two\nlines", b"bad \xff", br#"{"_host":"forged"}"#]);
    let records = tier(&topic, "", "type: stdout").once().records();
    let texts: Vec<_> = records.iter().map(|record| record["_raw"].as_str().unwrap()).collect();
    assert_eq!(texts, ["one", "two\nlines", "bad \u{fffd}", r#"{"_host":"forged"}"#]);
    assert_eq!((&records[0]["_path"], records[2]["_error"].is_string()), (&Value::from(topic.name), true));
}

#[test]
#[ignore = "needs kafka"]
fn the_queue_makes_up_for_a_lost_commit_but_yields_to_a_reset() {
    let topic = new_topic(1);
    let tier = tier(&topic, "", PARSED);
    fill(&topic, 0..50);
    assert_each_once(seqs(&tier.once().records()), 0..50);
    let (offset, metadata) = topic.committed(&topic.name).remove(0);
    assert_eq!(offset, 50);

    topic.commit(&topic.name, 20, &metadata);
    fill(&topic, 50..60);
    assert_each_once(seqs(&tier.once().records()), 50..60);
    topic.commit(&topic.name, 40, "");
    assert_each_once(seqs(&tier.once().records()), 40..60);
}

#[test]
#[ignore = "needs kafka"]
fn start_at_end_applies_once_and_deleted_messages_are_reported() {
    let topic = new_topic(1);
    let tier = tier(&topic, "start_at: end", PARSED);
    fill(&topic, 0..10);
    assert!(tier.once().records().is_empty());
    fill(&topic, 10..30);
    topic.delete_before(15);
    assert_each_once(seqs(&tier.once().says("deleted up to 5 messages").records()), 15..30);
}

#[test]
#[ignore = "needs kafka"]
fn members_share_the_partitions_and_one_that_stops_hands_them_over() {
    let topic = new_topic(4);
    let tiers = [(); 2].map(|()| tier(&topic, "options: {heartbeat.interval.ms: 100}", PARSED));
    let [first, second] = tiers.each_ref().map(Site::start);
    let holds_two = |log: String| log.rsplit_once("partitions=").is_some_and(|(_, rest)| rest.starts_with('2'));
    eventually("each holds two partitions", || holds_two(first.log()) && holds_two(second.log()));
    fill(&topic, 0..400);
    tiers.iter().for_each(|tier| tier.wait_delivered("out", 200));
    eventually("the group has the offsets", || {
        BTreeSet::from_iter(topic.committed(&topic.name).iter().map(|at| at.0)) == [100].into()
    });
    first.stop();
    fill(&topic, 400..800);
    tiers[1].wait_delivered("out", 600);
    assert_each_once(seqs(&[tiers[0].printed(), tiers[1].printed()].concat()), 0..800);
}

#[test]
#[ignore = "needs kafka"]
fn once_fails_with_the_cause_when_there_is_nothing_to_read_from() {
    let mut topic = Topic::missing(&Server::shared("kafka"), 1);
    let run = |topic: &Topic| tier(topic, "", PARSED).shipq(&["run", "-c", "shipq.yaml", "--once"]).exits(1);
    run(&topic).says(&topic.name);
    topic.broker = format!("127.0.0.1:{}", free_port());
    run(&topic).says("address");
}

#[test]
#[ignore = "needs kafka"]
fn brokers_that_are_down_show_as_a_failing_source_until_they_answer() {
    let topic = Topic::new(&Server::shared("kafka"), 1, &[]);
    let (proxy, name) = (crate::harness::proxy::Proxy::to(&topic.broker), &topic.name);
    proxy.down();
    let source = format!("{{type: kafka, brokers: '{}', topics: {name}, group: {name}}}", proxy.address());
    let site = Site::with_config(&format!("tasks: {{app: {{sources: {{bus: {source}}}}}}}"));
    let _daemon = site.start();
    let state = || site.inspect()["tasks"][0]["sources"][0]["state"].take();
    eventually("it shows as failing", || state() == "failing");
    proxy.heal();
    eventually("it shows as reading", || state() == "reading");
}

#[test]
#[ignore = "needs kafka"]
fn a_missing_topic_shows_as_failing_and_is_read_whole_even_with_start_at_end() {
    let topic = Topic::missing(&Server::shared("kafka"), 1);
    // Long enough for the messages to be there before the topic is noticed.
    let tier = tier(&topic, "start_at: end, options: {topic.metadata.refresh.interval.ms: 3000}", PARSED);
    let _daemon = tier.start();
    let state = || tier.inspect()["tasks"][0]["sources"][0]["state"].take();
    eventually("it shows as failing", || state() == "failing");
    topic.create(&[]);
    fill(&topic, 0..10);
    tier.wait_delivered("out", 10);
    eventually("it shows as reading", || state() == "reading");
}

#[test]
#[ignore = "needs kafka"]
fn the_group_protocol_of_kafka_4_works() {
    let topic = new_topic(2);
    let tier = tier(&topic, "options: {group.protocol: consumer}", PARSED);
    for numbers in [0..10, 10..20] {
        fill(&topic, numbers.clone());
        assert_each_once(seqs(&tier.once().records()), numbers);
    }
}

#[test]
#[ignore = "needs kafka"]
fn the_marker_of_a_transaction_is_neither_lag_nor_a_gap() {
    let topic = new_topic(1);
    site(&format!("{}, exactly_once: true", topic.destination()), &numbered_lines(0..10)).once();
    let tier = tier(&topic, "", "type: stdout");
    let _daemon = tier.start();
    eventually("the group is past the marker", || matches!(topic.committed(&topic.name)[..], [(11, _)]));
}

#[test]
#[ignore = "needs kafka"]
fn an_offset_inside_an_open_transaction_is_no_reason_to_start_over() {
    let topic = new_topic(1);
    fill(&topic, 0..10);
    let _open = topic.open_transaction();
    topic.commit(&topic.name, 11, "");
    assert!(tier(&topic, "", PARSED).once().records().is_empty());
}
