use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

use super::receiver::{Call, Receiver, ok, reply};
use super::{assert_silent_on, check, dead_letters, site, wait_for_error};
use crate::harness::{assert_each_once, eventually, free_port, numbered_lines, seqs};

fn to(server: &Receiver, options: &str) -> String {
    format!("type: http, urls: ['{}/in'], {options}", server.url)
}

/// A server that gives `failure` until the flag is set.
fn failing_until_fixed(failure: String) -> (Receiver, Arc<AtomicBool>) {
    let is_fixed = Arc::new(AtomicBool::new(false));
    let flag = is_fixed.clone();
    (Receiver::start(move |_| if flag.load(SeqCst) { ok() } else { failure.clone() }), is_fixed)
}

#[test]
fn records_arrive_with_the_headers_and_compression_asked_for() {
    for compression in ["none", "gzip", "zstd"] {
        let server = Receiver::start(|_| ok());
        let options =
            format!("compression: {compression}, token: t0ken, headers: {{X-Team: pay}}, batch: {{size: 32KiB}}");
        site(&to(&server, &options), &numbered_lines(0..2000)).once();
        assert_each_once(seqs(&server.accepted()), 0..2000);
        let calls = server.calls();
        let headers = &calls[0].headers;
        assert_eq!(headers.get("content-encoding").map_or("none", String::as_str), compression);
        assert_eq!([&headers["authorization"], &headers["x-team"]], ["Bearer t0ken", "pay"]);
        assert_eq!(headers["content-type"], "application/x-ndjson");
        assert_eq!(BTreeSet::from_iter(calls.iter().map(|call| &call.headers["idempotency-key"])).len(), calls.len());
    }
}

#[test]
fn a_field_stays_text_in_the_url() {
    let server = Receiver::start(|_| ok());
    let lines = r#"{"seq":0,"app":"a"}
{"seq":1,"app":"../x?y#z"}
{"seq":2,"app":".."}
{"seq":3}
{"seq":4,"app":"a"}
"#;
    site(&format!("type: http, urls: ['{}/in/{{app|none}}?v=1']", server.url), lines).once();
    let by_target: BTreeMap<_, _> = server.calls().iter().map(|call| (call.target.clone(), call.seqs())).collect();
    let expected = [("a", vec![0, 4]), ("..%2Fx%3Fy%23z", vec![1]), ("__", vec![2]), ("none", vec![3])];
    assert_eq!(by_target, expected.map(|(app, seqs)| (format!("/in/{app}?v=1"), seqs)).into());
}

#[test]
fn it_fails_over_and_stays_with_the_url_that_works() {
    let servers = [Receiver::start(|_| ok()), Receiver::start(|_| reply("503 Busy", "")), Receiver::start(|_| ok())];
    let urls = servers.each_ref().map(|server| server.url.as_str()).join("', '");
    let destination = format!("type: http, urls: ['http://127.0.0.1:{}', '{urls}'], concurrency: 1", free_port());
    site(&format!("{destination}, batch: {{size: 4KiB}}"), &numbered_lines(0..500)).once();
    let mut received = [seqs(&servers[0].accepted()), seqs(&servers[2].accepted())];
    received.sort();
    assert_eq!(received, [Vec::new(), Vec::from_iter(0..500)]);
    assert!(servers[1].calls().len() <= 1);
}

#[test]
fn a_request_that_is_sent_again_after_a_kill_has_the_same_key_and_body() {
    let (server, is_fixed) = failing_until_fixed(reply("503 Busy", ""));
    let site = site(&to(&server, "batch: {size: 8KiB}"), &numbered_lines(0..400));
    let daemon = site.start();
    eventually("three requests have failed", || server.calls().len() >= 3);
    daemon.kill();
    is_fixed.store(true, SeqCst);
    site.config(&super::config(&to(&server, "batch: {size: 1MiB}")));
    site.once();

    assert_each_once(seqs(&server.accepted()), 0..400);
    let (accepted, failed): (Vec<_>, Vec<_>) = server.calls().into_iter().partition(|call| call.is_accepted);
    let identity = |call: &Call| (call.headers["idempotency-key"].clone(), call.body.clone());
    assert!(failed.iter().all(|call| accepted.iter().any(|other| identity(other) == identity(call))));
}

#[test]
fn bad_and_oversized_records_are_dead_lettered_and_their_neighbours_arrive() {
    let server = Receiver::start(|call| match &call.body {
        body if body.len() > 20_000 => reply("413 Payload Too Large", "over 20 kB"),
        body if body.contains("poison") => reply("400 Bad Request", "no poison, please"),
        _ => ok(),
    });
    let odd = format!("{{\"poison\":1}}\n{{\"big\":\"{}\"}}\n", "x".repeat(30_000));
    let site = site(&to(&server, ""), &[numbered_lines(0..300), odd, numbered_lines(300..600)].concat());
    site.once();
    assert_each_once(seqs(&server.accepted()), 0..600);
    let letters = dead_letters(&site);
    assert_eq!(letters.len(), 2);
    assert_eq!(letters[0]["raw"], r#"{"poison":1}"#);
    assert!(letters[0]["reason"].as_str().unwrap().ends_with("400 Bad Request: no poison, please"));
    assert!(letters[1]["reason"].as_str().unwrap().ends_with("over 20 kB"));
    assert_eq!(site.destination("out")["delivered"], 600);
}

#[test]
fn faults_of_the_server_hold_every_record() {
    let cut_short = "HTTP/1.1 500 Oops\r\nContent-Length: 99\r\n\r\nhalf".to_owned();
    for (failure, cause) in [
        (reply("400 Bad Request", "unknown tenant"), "unknown tenant"),
        (reply("403 Forbidden", ""), "permission denied"),
        (reply("302 Found\r\nLocation: /login", ""), "redirects"),
        (cut_short, "broke"),
    ] {
        let (server, is_fixed) = failing_until_fixed(failure);
        let site = site(&to(&server, "batch: {interval: 20ms}"), &numbered_lines(0..200));
        let _daemon = site.start();
        wait_for_error(&site, cause);
        is_fixed.store(true, SeqCst);
        site.wait_delivered("out", 200);
        assert_each_once(seqs(&server.accepted()), 0..200);
        assert_eq!(site.destination("out")["dead_letters"], 0);
    }
}

#[test]
fn a_lone_bad_record_waits_for_another_to_show_that_the_server_works() {
    let is_bad = |call: &Call| call.body.is_empty() || call.body.contains("poison");
    let server = Receiver::start(move |call| if is_bad(call) { reply("422 Unprocessable", "no") } else { ok() });
    let site = site(&to(&server, "batch: {interval: 20ms}"), "{\"poison\":1}\n");
    let daemon = site.start();
    wait_for_error(&site, "refuses every record");
    daemon.kill();
    let _daemon = site.start();
    site.append("app.log", numbered_lines(0..1));
    site.wait_delivered("out", 1);
    assert_eq!((seqs(&server.accepted()), dead_letters(&site).len()), (vec![0], 1));
}

#[test]
fn a_success_counts_however_long_its_body() {
    let server =
        Receiver::start(|_| format!("HTTP/1.1 200 OK\r\nContent-Length: 999999999\r\n\r\n{}", "x".repeat(200_000)));
    site(&to(&server, "timeout: 5m"), &numbered_lines(0..1)).once();
    assert_eq!(server.calls().len(), 1);
}

#[test]
fn a_record_that_makes_the_url_too_long_is_dead_lettered() {
    let server = Receiver::start(|_| ok());
    let room = 8000 - server.url.len() - 1;
    let lines = [room, room + 1].map(|len| format!("{{\"a\":\"{}\"}}\n", "x".repeat(len))).concat();
    let site = site(&format!("type: http, urls: ['{}/{{a}}']", server.url), &lines);
    site.once();
    assert_eq!((server.calls().len(), dead_letters(&site).len()), (1, 1));
}

#[test]
fn retry_after_is_obeyed() {
    let mut refused_at = None;
    let server = Receiver::start(move |_| match refused_at.replace(Instant::now()) {
        None => reply("429 Too Many Requests\r\nRetry-After: 2", ""),
        Some(at) if at.elapsed() < Duration::from_secs(2) => reply("429 Too Soon", ""),
        Some(_) => ok(),
    });
    site(&to(&server, ""), &numbered_lines(0..5)).once();
    assert_eq!(Vec::from_iter(server.calls().iter().map(|call| call.is_accepted)), [false, true]);
}

#[test]
fn giving_up_dead_letters_only_what_has_not_arrived() {
    let server = Receiver::start(|call| if call.seqs().contains(&0) { ok() } else { reply("500 Oops", "") });
    let site = site(&to(&server, "batch: {size: 8KiB}, retry: {max_elapsed: 300ms}"), &numbered_lines(0..400));
    site.once();
    let arrived = server.accepted();
    let given_up =
        dead_letters(&site).into_iter().map(|letter| serde_json::from_str(letter["raw"].as_str().unwrap()).unwrap());
    assert!(!arrived.is_empty());
    assert_each_once(seqs(&Vec::from_iter(given_up.chain(arrived))), 0..400);
}

#[test]
fn a_password_in_the_url_is_sent_and_never_shown() {
    let echo = |call: &Call| format!("no s3cret/word for {} with {}", call.target, call.headers["authorization"]);
    let server = Receiver::start(move |call| reply("401 Unauthorized", &echo(call)));
    let url = server.url.replace("//", "//ann:s3cret%2Fword@");
    let site = site(&format!("type: http, urls: ['{url}/in?key=s3cret-key'], batch: {{interval: 20ms}}"), "{}\n");
    let daemon = site.start();
    wait_for_error(&site, "refused the credentials");
    let encoded = "YW5uOnMzY3JldC93b3Jk";
    assert_eq!(server.calls()[0].headers["authorization"], format!("Basic {encoded}"));
    let checked = site.shipq(&["check", "-c", "shipq.yaml", "--connect"]).exits(1).says("credentials");
    let shown = [daemon.metrics(), site.inspect().to_string(), checked.stdout, checked.stderr, daemon.stop()].concat();
    assert!(!shown.contains("s3cret") && !shown.contains(encoded), "{shown}");

    assert_silent_on(&check("type: http, urls: ['http://ann:s3cret@127.0.0.1:port/']").exits(2), "s3cret");
}

#[test]
fn check_names_the_cause() {
    let server = Receiver::start(|call| if call.target == "/in" { ok() } else { reply("404 Not Found", "") });
    check(&to(&server, "")).exits(0);
    check(&format!("type: http, urls: ['{}/typo']", server.url)).exits(1).says("404");
    check(&format!("type: http, urls: ['http://127.0.0.1:{}']", free_port())).exits(1).says("address");
    check(&to(&server, "").replace("http://", "https://")).exits(1).says("TLS");
    assert!(server.accepted().is_empty());
}
