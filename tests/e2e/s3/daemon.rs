//! The daemon writing to MinIO while it, the server or the network fails.

use std::ops::Range;
use std::time::Duration;

use crate::archive::archived;
use crate::harness::bucket::Bucket;
use crate::harness::proxy::{Fault, Proxy};
use crate::harness::readers::{duckdb, parquet_files};
use crate::harness::servers::Server;
use crate::harness::{Ran, SHIPQ, Site, assert_each_once, eventually, numbered_lines, seqs};

const QUICK: &str = "batch: {interval: 50ms}";

/// `remote` is an archive in the bucket, and `local` one in a folder.
fn config(url: &str, endpoint: &str, options: &str) -> String {
    format!(
        "data_dir: data
tasks:
  app:
    sources:
      files: {{type: file, paths: [app.log]}}
    processors: [{{type: json}}]
    destinations:
      remote: {{type: archive, path: '{url}', s3: {{endpoint: '{endpoint}'}}, compression: none, {options}}}
      local: {{type: archive, path: out, compression: none, {QUICK}}}
"
    )
}

fn site(bucket: &Bucket, endpoint: &str, options: &str) -> Site {
    Site::with_config(&config(&bucket.url("logs"), endpoint, options)).env(bucket.env())
}

fn assert_bucket_holds(site: &Site, bucket: &Bucket, expected: Range<u64>) {
    bucket.download(&site.path("copy"));
    assert_each_once(seqs(&archived(site, "copy/logs", ".ndjson")), expected);
    for key in bucket.keys() {
        assert_eq!(bucket.open_uploads(&key), 0, "{key}");
    }
}

fn wait_for_error(site: &Site, text: &str) {
    eventually(&format!("inspect shows {text}"), || {
        site.destination("remote")["last_error"].to_string().contains(text)
    });
}

/// Lines long enough that 120 of them need a multipart upload.
fn long_lines(numbers: Range<u64>) -> String {
    numbers.map(|seq| format!("{{\"seq\":{seq},\"pad\":\"{}\"}}\n", "x".repeat(90_000))).collect()
}

#[test]
#[ignore = "needs minio"]
fn an_endpoint_from_the_environment_is_addressed_by_path() {
    let bucket = Bucket::new();
    // The SDK does so by itself for an IP address.
    let endpoint = ("AWS_ENDPOINT_URL_S3", bucket.endpoint.replace("127.0.0.1", "localhost"));
    let site = Site::with_config(&config(&bucket.url("logs"), "", "").replace("s3: {endpoint: ''}, ", ""));
    let site = site.env(bucket.env()).env([endpoint]);
    site.write("app.log", numbered_lines(0..5));
    site.once();
    assert_bucket_holds(&site, &bucket, 0..5);
}

#[test]
#[ignore = "needs minio"]
fn a_missing_bucket_holds_the_data_and_shows_in_inspect() {
    let bucket = Bucket::missing(&Server::shared("minio"));
    let site = site(&bucket, &bucket.endpoint, QUICK);
    site.write("app.log", numbered_lines(0..100));
    site.shipq(&["check", "-c", "shipq.yaml", "--connect"]).exits(1).says("NoSuchBucket");
    let _daemon = site.start();
    wait_for_error(&site, "NoSuchBucket");
    assert_eq!(site.destination("remote")["lag_records"], 100);
    bucket.create();
    site.wait_delivered("remote", 100);
    assert_bucket_holds(&site, &bucket, 0..100);
}

#[test]
#[ignore = "needs minio"]
fn a_batch_staged_for_a_mistyped_bucket_follows_the_corrected_config() {
    let bucket = Bucket::new();
    let site = Site::with_config(&config("s3://no-such-bucket/logs", &bucket.endpoint, QUICK)).env(bucket.env());
    site.write("app.log", numbered_lines(0..100));
    let _daemon = site.start();
    wait_for_error(&site, "NoSuchBucket");
    site.config(&config(&bucket.url("logs"), &bucket.endpoint, QUICK));
    site.wait_delivered("remote", 100);
    assert_bucket_holds(&site, &bucket, 0..100);
}

#[test]
#[ignore = "needs minio"]
fn a_batch_bound_to_a_store_that_is_gone_moves_on_when_restaged() {
    let bucket = Bucket::new();
    let proxy = Proxy::to(&bucket.endpoint);
    proxy.always("PUT ", Fault::CutRequest(0));
    let site = Site::with_config(&config(&bucket.url("old"), &proxy.url(), QUICK)).env(bucket.env());
    site.write("app.log", numbered_lines(0..100));
    let _daemon = site.start();
    eventually("an upload is cut off", || proxy.faults() > 0);
    site.config(&config(&bucket.url("logs"), &bucket.endpoint, QUICK));
    wait_for_error(&site, "qctl restage");
    site.qctl(&["restage", "-d", "remote"]).exits(2).says("--yes");
    site.qctl(&["restage", "-d", "remote", "--yes"]).exits(0);
    site.wait_delivered("remote", 100);
    assert_bucket_holds(&site, &bucket, 0..100);
    site.qctl(&["restage", "-d", "remote", "--yes"]).exits(1).says("no pending batch");
}

#[test]
#[ignore = "needs minio"]
fn wrong_credentials_hold_the_data_and_show_in_inspect_without_the_secret() {
    let bucket = Bucket::new();
    let site = site(&bucket, &bucket.endpoint, QUICK).env([("AWS_SECRET_ACCESS_KEY", "hunter2-hunter2")]);
    site.write("app.log", numbered_lines(0..100));
    let daemon = site.start();
    wait_for_error(&site, "SignatureDoesNotMatch");
    let shown = format!("{}{}", site.qctl(&["inspect"]).says("SignatureDoesNotMatch").stdout, daemon.stop());
    assert!(!shown.contains("hunter2"), "{shown}");

    let site = site.env(bucket.env());
    site.shipq(&["check", "-c", "shipq.yaml", "--connect"]).exits(0);
    site.once();
    assert_bucket_holds(&site, &bucket, 0..100);
}

#[test]
#[ignore = "needs minio"]
fn having_no_credentials_is_named() {
    let bucket = Bucket::new();
    let site = Site::with_config(&config(&bucket.url("logs"), &bucket.endpoint, ""));
    let mut check = site.command(SHIPQ);
    check.env_clear().env("AWS_EC2_METADATA_DISABLED", "true").env("HOME", site.path("."));
    let output = check.args(["check", "-c", "shipq.yaml", "--connect"]).output().unwrap();
    Ran::from(output).exits(1).says("no AWS credentials found");
}

#[test]
#[ignore = "needs minio"]
fn no_value_in_the_path_makes_a_key_that_the_server_refuses() {
    let bucket = Bucket::new();
    let site = Site::with_config(&config(&bucket.url("logs/{app}"), &bucket.endpoint, "")).env(bucket.env());
    let values = ["..", " ..", "\u{a0}. ", " ", "a\\b", "a+b c?d#e&f", "%2F", "<&>\r", "日本", &"long".repeat(300)];
    let lines = values.iter().zip(0..).map(|(app, seq)| format!("{}\n", serde_json::json!({"seq": seq, "app": app})));
    site.write("app.log", lines.collect::<String>());
    site.once();
    assert_bucket_holds(&site, &bucket, 0..values.len() as u64);
}

#[test]
#[ignore = "needs minio"]
fn a_batch_given_up_during_an_outage_arrives_once_when_replayed() {
    let bucket = Bucket::new();
    let proxy = Proxy::to(&bucket.endpoint);
    proxy.down();
    let site = site(&bucket, &proxy.url(), &format!("{QUICK}, retry: {{max_elapsed: 100ms}}"));
    site.write("app.log", numbered_lines(0..100));
    let _daemon = site.start();
    eventually("the batch is given up", || site.destination("remote")["dead_letters"] == 100);
    proxy.heal();
    site.qctl(&["dlq", "replay", "--destination", "remote"]).exits(0);
    site.wait_delivered("remote", 100);
    assert_bucket_holds(&site, &bucket, 0..100);
}

#[test]
#[ignore = "needs minio"]
fn a_kill_a_cut_and_a_server_crash_mid_upload_lose_and_double_nothing() {
    let mut minio = Server::private("minio");
    let bucket = Bucket::missing(&minio);
    bucket.create();
    let proxy = Proxy::to(&bucket.endpoint);
    let site = site(&bucket, &proxy.url(), "batch: {size: 10MiB, interval: 1h}");
    site.write("app.log", long_lines(0..120));
    let hang_an_upload = || {
        let before = proxy.faults();
        proxy.once("partNumber=1", Fault::Stall(1 << 20));
        let daemon = site.start();
        eventually("an upload hangs", || proxy.faults() > before);
        daemon
    };

    hang_an_upload().kill();
    let daemon = hang_an_upload();
    minio.kill();
    wait_for_error(&site, "no reply from S3");
    site.append("app.log", numbered_lines(120..200));
    site.wait_delivered("local", 200);
    assert_eq!(site.destination("remote")["delivered"], 0);

    proxy.once("partNumber=1", Fault::CutRequest(1 << 20));
    proxy.once("ndjson?uploadId=", Fault::CutReply(0));
    minio.start();
    site.wait_delivered("remote", 1);
    assert_eq!(proxy.faults(), 4);
    daemon.stop();
    site.once();
    assert_bucket_holds(&site, &bucket, 0..200);
}

/// An archive and a Parquet table in one bucket, with a kill and a broken request in each round.
fn survives_kills(kills: u64) {
    let bucket = Bucket::new();
    let proxy = Proxy::to(&bucket.endpoint);
    let batch = "batch: {size: 64KiB, interval: 20ms}";
    let lake = format!(
        "      lake: {{type: parquet, path: '{}', s3: {{endpoint: '{}'}}, {batch}}}\n",
        bucket.url("lake"),
        proxy.url()
    );
    let site = Site::with_config(&(config(&bucket.url("logs"), &proxy.url(), batch) + &lake)).env(bucket.env());
    let mut rng = fastrand::Rng::with_seed(kills);
    for round in 0..kills {
        site.append("app.log", numbered_lines(round * 2000..(round + 1) * 2000));
        proxy.once("PUT /", if rng.bool() { Fault::CutReply(0) } else { Fault::CutRequest(rng.usize(0..20_000)) });
        let daemon = site.start();
        std::thread::sleep(Duration::from_millis(rng.u64(0..700)));
        daemon.kill();
    }
    site.once();
    assert!(proxy.faults() > 0);
    assert_bucket_holds(&site, &bucket, 0..kills * 2000);
    let rows = duckdb(&format!("SELECT seq FROM {}", parquet_files(&site.path("copy/lake"))));
    assert_each_once(seqs(&rows), 0..kills * 2000);
}

#[test]
#[ignore = "needs minio, readers"]
fn kills_and_broken_requests_lose_and_double_nothing() {
    survives_kills(5);
}

mod slow {
    #[test]
    #[ignore = "needs minio, readers"]
    fn a_hundred_kills_and_broken_requests_lose_and_double_nothing() {
        super::survives_kills(100);
    }
}
