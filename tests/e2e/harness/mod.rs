//! What the end-to-end tests share.

pub mod broker;
pub mod bucket;
pub mod cluster;
mod ndjson_task;
pub mod proxy;
pub mod readers;
pub mod servers;
mod site;

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::ops::Range;
use std::time::{Duration, Instant};

pub use ndjson_task::{folder, task};
use serde_json::Value;
pub use site::{Daemon, QCTL, Ran, SHIPQ, Site, ndjson};

/// Polls until `condition` holds. The deadline is for a machine that is very busy.
#[track_caller]
pub fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    let started = Instant::now();
    while !condition() {
        assert!(started.elapsed() < Duration::from_secs(120), "timed out waiting until {what}");
        std::thread::sleep((started.elapsed() / 4).clamp(Duration::from_millis(10), Duration::from_millis(500)));
    }
}

/// A loopback port that was free a moment ago.
pub fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

/// JSON log lines that carry their number as `seq`.
pub fn numbered_lines(numbers: Range<u64>) -> String {
    let line = |seq| {
        format!("{{\"time\":\"2027-01-01T00:00:00Z\",\"seq\":{seq},\"level\":\"INFO\",\"message\":\"line {seq}\"}}\n")
    };
    numbers.map(line).collect()
}

/// The `seq` of each record, whether it is a number or text.
#[track_caller]
pub fn seqs(records: &[Value]) -> Vec<u64> {
    let seq = |record: &Value| record["seq"].as_u64().or_else(|| record["seq"].as_str()?.parse().ok());
    records.iter().map(|record| seq(record).unwrap_or_else(|| panic!("no seq in {record}"))).collect()
}

/// Asserts that nothing in `expected` was lost or doubled, and that nothing else came.
#[track_caller]
pub fn assert_each_once(mut found: Vec<u64>, expected: Range<u64>) {
    found.sort_unstable();
    let doubled: Vec<_> = found.windows(2).filter(|pair| pair[0] == pair[1]).map(|pair| pair[0]).collect();
    let lost: Vec<_> = expected.clone().filter(|seq| found.binary_search(seq).is_err()).collect();
    let strays = found.iter().filter(|seq| !expected.contains(seq)).count();
    assert!(
        lost.is_empty() && doubled.is_empty() && strays == 0,
        "{} lost (first {:?}), {} doubled (first {:?}), {strays} unexpected",
        lost.len(),
        lost.first(),
        doubled.len(),
        doubled.first(),
    );
}

/// The status and body of a plain GET.
pub fn http_get(address: &str, path: &str) -> (u16, String) {
    let (mut stream, mut reply) = (TcpStream::connect(address).unwrap(), String::new());
    stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).unwrap();
    stream.read_to_string(&mut reply).unwrap();
    (reply[9..12].parse().unwrap(), reply.split_once("\r\n\r\n").unwrap().1.to_owned())
}

/// Serves `router` on a free port until the tests end, and returns its URL.
pub fn serve(router: axum::Router) -> String {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    shipq::stop::runtime()
        .spawn(async move { axum::serve(tokio::net::TcpListener::from_std(listener).unwrap(), router).await });
    url
}
