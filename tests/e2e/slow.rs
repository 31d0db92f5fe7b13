//! Half an hour of rotation, kills and outages, against every real server at once.
//!
//! Two daemons read the same logs. One is killed every few seconds; the other runs throughout, so that a leak would show.

use std::fs;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use crate::harness::broker::Topic;
use crate::harness::bucket::Bucket;
use crate::harness::cluster::Cluster;
use crate::harness::readers::{duckdb, parquet_files, table_seqs};
use crate::harness::servers::Server;
use crate::harness::{Site, assert_each_once, numbered_lines, seqs};

const LINES_PER_TICK: u64 = 30;
const TICK: Duration = Duration::from_millis(100);
const TICKS_PER_FILE: u64 = 50;
const GENERATIONS: u32 = 60;

struct Member {
    name: &'static str,
    site: Site,
    topic: Topic,
}

impl Member {
    fn new(name: &'static str, logs: &Site, kafka: &Server, cluster: &Cluster, bucket: &Bucket) -> Self {
        let (site, topic) = (Site::new().env(bucket.env()), Topic::new(kafka, 3, &[]));
        site.config(&format!(
            "tasks:
  app:
    queue: {{max_size: 64MiB}}
    sources:
      files: {{type: file, paths: ['{}']}}
    processors: [{{type: json}}]
    destinations:
      bus: {{{}, exactly_once: true}}
      search: {{{}}}
      table: {{type: iceberg, table: logs.app, catalog: {{type: embedded, warehouse: warehouse}}, batch: {{interval: 3s}}}}
      lake: {{type: parquet, path: '{}', s3: {{endpoint: '{}'}}, batch: {{interval: 3s}}}}
",
            logs.path("app.log*").display(),
            topic.destination(),
            cluster.destination(name),
            bucket.url(name),
            bucket.endpoint,
        ));
        Self { name, site, topic }
    }

    fn assert_complete(&self, cluster: &Cluster, objects: &Path, lines: u64) {
        assert_each_once(seqs(&self.topic.records()), 0..lines);
        assert_each_once(seqs(&cluster.documents(self.name)), 0..lines);
        assert_each_once(table_seqs(&self.site.path("warehouse")), 0..lines);
        assert_each_once(
            seqs(&duckdb(&format!("SELECT seq FROM {}", parquet_files(&objects.join(self.name))))),
            0..lines,
        );
    }
}

/// Writes `app.log`, and rotates it as logrotate's `create` does.
fn write_logs(logs: &Site, until: Instant, lines: &AtomicU64) {
    for tick in (1..).take_while(|_| Instant::now() < until) {
        let from = lines.fetch_add(LINES_PER_TICK, Relaxed);
        logs.append("app.log", numbered_lines(from..from + LINES_PER_TICK));
        if tick % TICKS_PER_FILE == 0 {
            let name = |generation| {
                logs.path(if generation == 0 { "app.log".to_owned() } else { format!("app.log.{generation}") })
            };
            (0..GENERATIONS).rev().for_each(|old| drop(fs::rename(name(old), name(old + 1))));
        }
        sleep(TICK);
    }
}

/// Resident KiB, open descriptors, and KiB in the data folder.
fn footprint(pid: u32, site: &Site) -> [u64; 3] {
    let pages: u64 =
        fs::read_to_string(format!("/proc/{pid}/statm")).unwrap().split(' ').nth(1).unwrap().parse().unwrap();
    let on_disk: u64 =
        site.files("shipq-data", "").iter().filter_map(|file| file.metadata().ok()).map(|file| file.len()).sum();
    [pages * 4, fs::read_dir(format!("/proc/{pid}/fd")).unwrap().count() as u64, on_disk / 1024]
}

fn medians(samples: &[[u64; 3]]) -> [u64; 3] {
    std::array::from_fn(|measure| {
        let mut values: Vec<_> = samples.iter().map(|sample| sample[measure]).collect();
        values.sort_unstable();
        values[values.len() / 2]
    })
}

#[test]
#[ignore = "needs kafka, opensearch, minio, readers"]
fn a_soak_keeps_every_guarantee_and_nothing_grows() {
    let minutes = std::env::var("SHIPQ_SOAK_MINUTES").map_or(30, |minutes| minutes.parse().unwrap());
    let mut servers = ["minio", "kafka", "opensearch"].map(Server::private);
    let (logs, cluster, bucket) = (Site::new(), Cluster::opensearch(&servers[2]), Bucket::missing(&servers[0]));
    bucket.create();
    let [victim, steady] = ["victim", "steady"].map(|name| Member::new(name, &logs, &servers[1], &cluster, &bucket));
    let length = Duration::from_secs(60 * minutes);
    let (daemon, until, lines) = (steady.site.start(), Instant::now() + length, AtomicU64::new(0));
    let running = || Instant::now() < until;

    let (kills, samples) = scope(|threads| {
        threads.spawn(|| write_logs(&logs, until, &lines));
        threads.spawn(|| {
            for server in [0, 1, 2, 0, 1, 0, 2, 1].into_iter().take_while(|_| running()) {
                sleep(length / 14);
                servers[server].kill();
                sleep(length / 90);
                servers[server].start();
            }
        });
        let kills = threads.spawn(|| {
            let mut random = fastrand::Rng::with_seed(30);
            let live_and_die = || {
                let _daemon = victim.site.spawn();
                sleep(Duration::from_millis(random.u64(..12_000)));
            };
            std::iter::repeat_with(live_and_die).take_while(|()| running()).count() + 1
        });
        let sample = || {
            sleep(Duration::from_secs(2));
            footprint(daemon.pid(), &steady.site)
        };
        let samples: Vec<_> = std::iter::repeat_with(sample).take_while(|_| running()).collect();
        (kills.join().unwrap(), samples)
    });

    daemon.stop();
    for member in [&victim, &steady] {
        member.site.shipq(&["run", "-c", "shipq.yaml", "--once", "--patience", "5m"]).exits(0);
        member.site.qctl(&["dlq", "list"]).exits(0).says("No dead letters");
    }
    bucket.download(&logs.path("objects"));
    for member in [&victim, &steady] {
        member.assert_complete(&cluster, &logs.path("objects"), lines.load(Relaxed));
    }

    // The first quarter is left out: in it, the rotated files and the table's history are still building up.
    let quarters: Vec<_> = samples.chunks_exact(samples.len() / 4).map(medians).collect();
    println!(
        "{} lines, {kills} kills; [resident KiB, descriptors, data KiB] by quarter: {quarters:?}",
        lines.into_inner()
    );
    // Disk use rises and falls by one segment, which is an eighth of the queue's limit.
    for ((early, late), slack) in quarters[1].into_iter().zip(quarters[3]).zip([4096, 8, 8192]) {
        assert!(late <= early + early / 10 + slack, "grew from {early} to {late}");
    }
}
