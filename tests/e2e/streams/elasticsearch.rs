use std::collections::BTreeSet;

use reqwest::Method;
use serde_json::json;

use super::receiver::{Receiver, reply};
use super::{dead_letters, site, wait_for_error};
use crate::harness::cluster::Cluster;
use crate::harness::proxy::{Fault, Proxy};
use crate::harness::servers::{Server, unique_name};
use crate::harness::{assert_each_once, ndjson, numbered_lines, seqs};

fn opensearch() -> (Cluster, String) {
    (Cluster::opensearch(&Server::shared("opensearch")), unique_name("logs"))
}

#[test]
fn items_at_429_400_and_409_are_retried_dead_lettered_and_counted() {
    let mut is_first = true;
    let server = Receiver::start(move |_| {
        let item = |status, kind| json!({"create": {"status": status, "error": {"type": kind, "reason": "because"}}});
        let items =
            [item(429, "rejected"), item(400, "mapper_parsing_exception"), item(409, "conflict"), item(201, "")];
        let body = json!({"errors": std::mem::take(&mut is_first), "items": items});
        reply("200 OK", &body.to_string())
    });
    let site = site(&format!("type: elasticsearch, urls: ['{}'], index: app", server.url), &numbered_lines(0..4));
    site.once();
    let requests: Vec<_> = server.calls().iter().map(|call| ndjson(&call.body)).collect();
    assert_eq!(requests[1..], [requests[0][..2].to_vec()]);
    let letters = dead_letters(&site);
    assert_eq!((letters.len(), &letters[0]["reason"]), (1, &json!("mapper_parsing_exception: because")));
    assert_eq!(letters[0]["raw"], numbered_lines(1..2).trim_end());
    assert_eq!(site.destination("out")["delivered"], 3);
}

#[test]
fn an_api_key_is_sent_encoded_in_either_form() {
    for key in ["id:key", "aWQ6a2V5"] {
        let server = Receiver::start(|_| reply("200 OK", r#"{"errors":false}"#));
        site(&format!("type: elasticsearch, urls: ['{}'], index: app, api_key: '{key}'", server.url), "{}\n").once();
        assert_eq!(server.calls()[0].headers["authorization"], "ApiKey aWQ6a2V5");
    }
}

pub fn odd_records_affect_only_themselves(cluster: &Cluster, index: &str) {
    cluster.put(index, json!({"mappings": {"properties": {"n": {"type": "long"}}}}));
    let lines = r#"{"seq":0,"labels":{"app":"web","app.kubernetes.io/name":"web"},"a":1,"a.b":2}
{"n":"not a number"}
{"seq":1,"_id":"own","_index":"own","@timestamp":"own","":"nameless"}
{"n":"nor this"}
{"seq":2,"n":5}
"#;
    let site = site(&format!("{}, compression: gzip", cluster.destination(index)), lines);
    site.once();
    let documents = cluster.documents(index);
    assert_eq!(seqs(&documents), [0, 1, 2]);
    assert_eq!(documents[0]["labels"], json!({"app": "web", "app_kubernetes_io/name": "web"}));
    assert_eq!([&documents[1]["_id_"], &documents[1]["@timestamp_"]], ["own", "own"]);
    assert_eq!((&documents[2]["@timestamp"], documents[2].get("_time")), (&documents[2]["_received"], None));
    let reasons =
        Vec::from_iter(dead_letters(&site).iter().map(|letter| letter["reason"].as_str().unwrap().to_owned()));
    assert!(reasons.len() == 2 && reasons[0] == reasons[1], "{reasons:?}");
    assert!(reasons[0].ends_with("failed to parse field [n] of type [long]"), "{reasons:?}");
}

pub fn a_closed_index_holds(cluster: &Cluster, index: &str) {
    cluster.put(index, json!({}));
    cluster.call(Method::POST, &format!("{index}/_close"), None);
    let site = site(&format!("{}, batch: {{interval: 20ms}}", cluster.destination(index)), &numbered_lines(0..50));
    let _daemon = site.start();
    wait_for_error(&site, "closed");
    cluster.call(Method::POST, &format!("{index}/_open"), None);
    site.wait_delivered("out", 50);
    assert_each_once(seqs(&cluster.documents(index)), 0..50);
}

#[test]
#[ignore = "needs opensearch"]
fn a_refused_document_is_dead_lettered_and_clashing_names_are_not() {
    let (cluster, index) = opensearch();
    odd_records_affect_only_themselves(&cluster, &index);
}

#[test]
#[ignore = "needs opensearch"]
fn a_fault_of_the_index_is_no_records_fault() {
    let (cluster, index) = opensearch();
    a_closed_index_holds(&cluster, &index);
}

#[test]
#[ignore = "needs opensearch"]
fn lost_replies_double_nothing_and_split_siblings_all_arrive() {
    let (cluster, index) = opensearch();
    let proxy = Proxy::to(&cluster.url);
    proxy.once("_bulk", Fault::CutReply(0));
    proxy.once("_bulk", Fault::CutReply(100));
    let lines: String = (0..300).map(|n| format!("{{\"seq\":\"{},{}\"}}\n", 2 * n, 2 * n + 1)).collect();
    let options = "batch: {size: 2KiB}, processors: [{type: split, field: seq, delimiter: ','}]";
    site(&format!("type: elasticsearch, urls: ['{}'], index: {index}, {options}", proxy.url()), &lines).once();
    assert_eq!(proxy.faults(), 2);
    assert_each_once(seqs(&cluster.documents(&index)), 0..600);
}

#[test]
#[ignore = "needs opensearch"]
fn fields_and_the_date_name_the_index() {
    let (cluster, index) = opensearch();
    let lines = "{\"app\":\"Pay/Ments,*\"}\n{}\n";
    site(&format!("{}, roll: month", cluster.destination(&format!("{index}-{{app|other}}"))), lines).once();
    let hits = cluster.hits(&format!("{index}*"));
    let month = &hits[0]["_source"]["_received"].as_str().unwrap()[..7];
    let names = BTreeSet::from_iter(hits.iter().map(|hit| hit["_index"].as_str().unwrap().to_owned()));
    assert_eq!(names, ["other", "pay_ments__"].map(|app| format!("{index}-{app}-{month}-01")).into());
}

#[test]
#[ignore = "needs opensearch"]
fn a_data_stream_waits_for_its_template() {
    let (cluster, name) = opensearch();
    let options = "data_stream: true, batch: {interval: 20ms}, processors: [{type: drop_fields, fields: [_time]}]";
    let site = site(&format!("{}, {options}", cluster.destination(&name)), &numbered_lines(0..20));
    let daemon = site.start();
    wait_for_error(&site, "no matching index template");
    cluster.put(&format!("_index_template/{name}"), json!({"index_patterns": [name], "data_stream": {}}));
    site.wait_delivered("out", 20);
    daemon.kill();
    site.append("app.log", numbered_lines(20..40));
    site.once();
    assert_each_once(seqs(&cluster.documents(&name)), 0..40);
    assert!(cluster.hits(&name)[0]["_index"].as_str().unwrap().starts_with(".ds-"));
}

#[test]
#[ignore = "needs opensearch"]
fn a_mapping_that_suits_no_record_holds_them_all() {
    let (cluster, index) = opensearch();
    cluster.put(&index, json!({"mappings": {"dynamic": "strict"}}));
    let site = site(&format!("{}, batch: {{interval: 20ms}}", cluster.destination(&index)), &numbered_lines(0..50));
    let _daemon = site.start();
    wait_for_error(&site, "mapping set to strict");
    cluster.put(&format!("{index}/_mapping"), json!({"dynamic": true}));
    site.wait_delivered("out", 50);
    assert_each_once(seqs(&cluster.documents(&index)), 0..50);
}

#[test]
#[ignore = "needs opensearch"]
fn records_that_a_pipeline_refuses_are_dead_lettered_without_their_values() {
    let (cluster, name) = opensearch();
    let steps =
        json!([{"fail": {"if": "ctx.seq == -1", "message": "no"}}, {"convert": {"field": "seq", "type": "long"}}]);
    cluster.put(&format!("_ingest/pipeline/{name}"), json!({"processors": steps}));
    let lines = "{\"seq\":0}\n{\"seq\":-1}\n{\"seq\":\"s3cret\"}\n";
    let site = site(&format!("{}, pipeline: {name}, batch: {{size: 1}}", cluster.destination(&name)), lines);
    site.once();
    assert_eq!(seqs(&cluster.documents(&name)), [0]);
    let reasons = Vec::from_iter(dead_letters(&site).into_iter().map(|mut letter| letter["reason"].take()));
    assert_eq!(reasons, ["fail_processor_exception: no", "illegal_argument_exception: unable to convert"]);
}

#[test]
fn a_record_that_alone_exceeds_the_indexing_memory_is_dead_lettered() {
    let server = Receiver::start(|call| match call.body.len() {
        ..5000 => reply("200 OK", r#"{"errors":false}"#),
        bytes => reply("429 Busy", &format!("coordinating_operation_bytes={bytes}, max_coordinating_bytes=5000")),
    });
    let lines = format!("{}{{\"big\":\"{}\"}}\n{}", numbered_lines(0..3), "x".repeat(6000), numbered_lines(3..6));
    let site = site(&format!("type: elasticsearch, urls: ['{}'], index: app", server.url), &lines);
    site.once();
    assert_eq!([&site.destination("out")["delivered"], &site.destination("out")["dead_letters"]], [6, 1]);
}

#[test]
fn a_name_made_of_fields_leaves_room_for_a_data_streams_own() {
    let server = Receiver::start(|_| reply("200 OK", r#"{"errors":false}"#));
    let line = format!("{{\"a\":\"{}\"}}\n", "x".repeat(120));
    site(&format!("type: elasticsearch, urls: ['{}'], index: '{{a}}{{a}}'", server.url), &line).once();
    assert_eq!(ndjson(&server.calls()[0].body)[0]["create"]["_index"], "x".repeat(233));
}

#[test]
fn a_request_whose_reply_is_too_long_to_read_is_split() {
    let server = Receiver::start(|call| match call.body.lines().count() {
        2 => reply("200 OK", r#"{"errors":false}"#),
        _ => reply("200 OK", &" ".repeat(65 << 20)),
    });
    site(&format!("type: elasticsearch, urls: ['{}'], index: app", server.url), &numbered_lines(0..2)).once();
    assert_eq!(server.calls().len(), 3);
}
