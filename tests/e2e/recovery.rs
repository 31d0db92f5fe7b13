//! Full disks and damaged data folders, with the real binaries on real file systems.

use std::fs;
use std::io::Write;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

use crate::harness::bucket::Bucket;
use crate::harness::{Site, assert_each_once, eventually, ndjson, numbered_lines, seqs};

const METRICS: &str = "\nmetrics: {listen: '127.0.0.1:0'}\n";
const PLAIN: &str = "type: archive, compression: none, batch: {interval: 50ms}";

/// A task whose records go to the archive `out`, and to whatever `more` adds.
fn config(data_dir: &str, out: &str, more: &str) -> String {
    format!(
        "data_dir: {data_dir}
tasks:
  app:
    sources:
      files: {{type: file, paths: ['in/*']}}
    processors: [{{type: json}}]
    destinations:
      out: {{{out}}}
      {more}
"
    )
}

fn plain_site(data_dir: &str) -> Site {
    Site::with_config(&config(data_dir, &format!("{PLAIN}, path: out"), ""))
}

fn delivered(site: &Site, folder: &str) -> Vec<u64> {
    let read = |path: &PathBuf| match fs::read(path).unwrap() {
        bytes if path.extension().is_some_and(|extension| extension == "zst") => zstd::decode_all(&bytes[..]).unwrap(),
        bytes => bytes,
    };
    site.files(folder, "").iter().flat_map(|path| seqs(&ndjson(std::str::from_utf8(&read(path)).unwrap()))).collect()
}

/// A tmpfs, unmounted when it is dropped.
struct SmallDisk(PathBuf);

impl SmallDisk {
    /// `None`, with a message, where mounting is not permitted.
    fn mount(site: &Site, size: &str) -> Option<Self> {
        let path = site.path("disk");
        fs::create_dir(&path).unwrap();
        let mount =
            Command::new("mount").args(["-t", "tmpfs", "-o", &format!("size={size}"), "tmpfs"]).arg(&path).output();
        let is_mounted = mount.is_ok_and(|output| output.status.success());
        if !is_mounted {
            // Written past the test runner, which would hide it.
            let test = std::thread::current().name().unwrap_or_default().to_owned();
            writeln!(std::io::stderr(), "SKIPPED {test}: mounting a tmpfs is not permitted here").ok();
        }
        is_mounted.then(|| Self(path))
    }

    /// Takes every free byte, as another program would.
    fn fill(&self) {
        let mut filler = fs::File::options().create(true).append(true).open(self.0.join("filler")).unwrap();
        let error = std::io::copy(&mut std::io::repeat(1), &mut filler).unwrap_err();
        assert_eq!(error.kind(), std::io::ErrorKind::StorageFull);
    }

    fn free(&self) {
        fs::remove_file(self.0.join("filler")).unwrap();
    }
}

impl Drop for SmallDisk {
    fn drop(&mut self) {
        Command::new("umount").arg("--lazy").arg(&self.0).status().ok();
    }
}

fn queue(site: &Site) -> Value {
    site.inspect()["tasks"][0]["queue"].take()
}

/// Queues each range of lines in a run of its own, and so in a segment of its own, with `out` paused.
fn queue_up(site: &Site, runs: &[Range<u64>]) {
    for numbers in runs {
        let daemon = site.start();
        site.qctl(&["pause"]).exits(0);
        site.append("in/app.log", numbered_lines(numbers.clone()));
        eventually("the lines are queued", || queue(site)["end"] == numbers.end);
        daemon.stop();
    }
    site.qctl(&["resume"]).exits(0);
}

#[test]
fn a_queue_that_fills_its_disk_pauses_the_source_and_resumes_unaided() {
    let site = plain_site("disk/data");
    let Some(_disk) = SmallDisk::mount(&site, "3m") else { return };
    let daemon = site.start();
    site.qctl(&["pause"]).exits(0);
    site.write("in/app.log", numbered_lines(0..80_000));
    eventually("the disk is full", || queue(&site)["full"] == true);
    assert!(queue(&site)["end"].as_u64().unwrap() < 40_000);
    site.qctl(&["resume"]).exits(0);
    site.wait_delivered("out", 80_000);
    assert!(daemon.stop().contains("the disk is full"));
    assert_each_once(delivered(&site, "out"), 0..80_000);
}

#[test]
fn it_starts_and_delivers_on_a_disk_that_something_else_has_filled() {
    let site = plain_site("disk/data");
    let Some(disk) = SmallDisk::mount(&site, "8m") else { return };
    queue_up(&site, &[0..10, 10..20]);
    disk.fill();
    site.append("in/app.log", numbered_lines(20..30_000));
    let daemon = site.start();
    site.wait_delivered("out", 20);
    eventually("the source is paused", || queue(&site)["full"] == true);
    disk.free();
    site.wait_delivered("out", 30_000);
    daemon.stop();
    assert_each_once(delivered(&site, "out"), 0..30_000);
}

/// The backlog is several times the reserve, so it has to go in smaller batches than usual.
fn drain_through_a_full_disk(site: &Site, disk: &SmallDisk) {
    queue_up(site, &[0..30_000, 30_000..60_000]);
    disk.fill();
    let daemon = site.start();
    site.wait_delivered("out", 60_000);
    assert!(daemon.stop().contains("No space left"));
}

#[test]
fn a_local_destination_stages_out_of_the_reserve_when_the_disk_is_full() {
    let out = "type: archive, compression: zstd, path: disk/out, batch: {interval: 50ms}";
    let site = Site::with_config(&config("disk/data", out, ""));
    let Some(disk) = SmallDisk::mount(&site, "8m") else { return };
    drain_through_a_full_disk(&site, &disk);
    assert_each_once(delivered(&site, "disk/out"), 0..60_000);
}

#[test]
#[ignore = "needs minio"]
fn uploads_are_staged_out_of_the_reserve_when_the_disk_is_full() {
    let bucket = Bucket::new();
    let out =
        format!("{PLAIN}, path: '{}', s3: {{endpoint: '{}', path_style: true}}", bucket.url("out"), bucket.endpoint);
    let site = Site::with_config(&config("disk/data", &out, "")).env(bucket.env());
    let Some(disk) = SmallDisk::mount(&site, "8m") else { return };
    drain_through_a_full_disk(&site, &disk);
    bucket.download(&site.path("copy"));
    assert_each_once(delivered(&site, "copy"), 0..60_000);
}

#[test]
fn a_full_destination_holds_while_the_other_goes_on() {
    let other = format!("other: {{{PLAIN}, path: other}}");
    let site = Site::with_config(&config("data", &format!("{PLAIN}, path: disk/out"), &other));
    let Some(disk) = SmallDisk::mount(&site, "4m") else { return };
    disk.fill();
    site.write("in/app.log", numbered_lines(0..5_000));
    let daemon = site.start();
    site.wait_delivered("other", 5_000);
    eventually("the error shows", || site.destination("out")["last_error"].to_string().contains("No space left"));
    assert_eq!(site.files("disk/out", ""), Vec::<PathBuf>::new());
    site.append("in/app.log", numbered_lines(5_000..6_000));
    site.wait_delivered("other", 6_000);
    disk.free();
    site.wait_delivered("out", 6_000);
    daemon.stop();
    assert_each_once(delivered(&site, "disk/out"), 0..6_000);
}

/// 300 undelivered lines in three segments.
fn with_backlog() -> (Site, Vec<PathBuf>) {
    let site = plain_site("data");
    queue_up(&site, &[0..100, 100..200, 200..300]);
    let segments = site.files("data", ".seg");
    assert_eq!(segments.len(), 3);
    (site, segments)
}

fn flip_a_byte_of(path: &Path, text: &str) {
    let mut bytes = fs::read(path).unwrap();
    let at = memchr::memmem::find(&bytes, text.as_bytes()).unwrap();
    bytes[at] ^= 0x20;
    fs::write(path, bytes).unwrap();
}

/// All but the middle segment's lines arrive, and one dead letter says exactly what is missing.
fn assert_middle_is_a_gap(site: &Site, segment: &Path) {
    site.once().says("100 records from position 100");
    assert_eq!(delivered(site, "out"), (0..100).chain(200..300).collect::<Vec<_>>());
    let letters = site.qctl(&["dlq", "export"]).exits(0).records();
    let reason = format!("gap: 100 records from position 100 are lost to damage in {} at byte 24", segment.display());
    assert_eq!(letters.iter().map(|letter| &letter["reason"]).collect::<Vec<_>>(), [&Value::from(reason)]);
}

#[test]
fn a_flipped_byte_costs_its_frame_and_leaves_a_letter_and_a_copy() {
    let (site, segments) = with_backlog();
    flip_a_byte_of(&segments[1], "line 150");
    let damaged = fs::read(&segments[1]).unwrap();
    assert_middle_is_a_gap(&site, &segments[1]);
    assert_eq!(fs::read(segments[1].with_extension("seg.damaged")).unwrap(), damaged);
}

#[test]
fn a_deleted_segment_is_reported_exactly() {
    let (site, segments) = with_backlog();
    fs::remove_file(&segments[1]).unwrap();
    assert_middle_is_a_gap(&site, &segments[1]);
}

#[test]
fn a_gap_is_counted_in_the_metrics() {
    let (site, segments) = with_backlog();
    fs::remove_file(&segments[1]).unwrap();
    site.append("shipq.yaml", METRICS);
    let daemon = site.start();
    let count = |name: &str| daemon.metric(&format!("shipq_destination_{name}_total"), "out");
    eventually("the rest is delivered", || count("delivered_records") == 200.0 && count("gap_records") > 0.0);
    assert_eq!([count("gaps"), count("gap_records")], [1.0, 100.0]);
}

#[test]
fn a_tail_of_zeros_costs_nothing() {
    let (site, segments) = with_backlog();
    fs::File::options().append(true).open(&segments[2]).unwrap().write_all(&[0; 9000]).unwrap();
    site.once().says("cut 9000 bytes");
    assert_each_once(delivered(&site, "out"), 0..300);
}

#[test]
fn verify_finds_damage_online_and_offline_and_passes_after_repair() {
    let (site, segments) = with_backlog();
    site.qctl(&["pause"]).exits(0);
    site.qctl(&["verify"]).exits(0).says("300 sound records");
    flip_a_byte_of(&segments[0], "line 50");
    site.qctl(&["verify"]).exits(1).says("100 records from position 0");
    site.qctl(&["repair"]).exits(0);
    site.qctl(&["verify"]).exits(0).says("known");

    let _daemon = site.start();
    flip_a_byte_of(&segments[2], "line 250");
    assert_eq!(
        site.qctl(&["verify", "--json"]).exits(1).json()["tasks"][0]["gaps"][0]["range"]["start"]["record"],
        200
    );
    site.qctl(&["repair"]).exits(0);
    site.qctl(&["verify"]).exits(0).says("100 sound records");
}

const DATABASE: &str = "data/queues/app/state.redb";

#[test]
fn a_lost_or_corrupt_database_costs_nothing_after_a_clean_stop() {
    let (site, _) = with_backlog();
    fs::remove_file(site.path(DATABASE)).unwrap();
    site.once().says("rebuilt");
    assert_each_once(delivered(&site, "out"), 0..300);

    site.write(DATABASE, vec![7; 50_000]);
    site.qctl(&["repair"]).exits(0).says("rebuilt");
    site.append("in/app.log", numbered_lines(300..400));
    site.once();
    assert_each_once(delivered(&site, "out"), 0..400);
}

#[test]
fn a_database_lost_after_a_kill_costs_no_letter_repeats_nothing_and_is_reported() {
    let config = config("data", &format!("{PLAIN}, path: out"), "");
    let site = Site::with_config(&(config.replace("{type: json}", "{type: json, on_error: dead_letter}") + METRICS));
    let daemon = site.start();
    for (numbers, bad_lines) in [(0..100, 30_000), (100..200, 1)] {
        let bad: String = (0..bad_lines).map(|_| format!("{}\n", fastrand::u64(..))).collect();
        site.append("in/app.log", bad + &numbered_lines(numbers.clone()));
        site.wait_delivered("out", numbers.end);
    }
    daemon.kill();
    assert!(!site.files("data", ".letters").is_empty());
    fs::remove_file(site.path(DATABASE)).unwrap();

    let daemon = site.start();
    site.append("in/app.log", numbered_lines(200..300));
    site.wait_delivered("out", 300);
    assert_each_once(delivered(&site, "out"), 0..300);
    assert_eq!(site.qctl(&["dlq", "export"]).exits(0).records().len(), 30_001);
    assert_eq!(daemon.metric("shipq_queue_rebuilds_total", "app"), 1.0);
    site.qctl(&["inspect"]).says("has been rebuilt");
    assert!(daemon.stop().contains("the state database was lost"));
}

#[test]
fn a_stale_database_keeps_what_was_queued_since_even_if_its_file_is_gone() {
    let (site, _) = with_backlog();
    site.qctl(&["pause"]).exits(0);
    let old = fs::read(site.path(DATABASE)).unwrap();
    let daemon = site.start();
    site.append("in/app.log", numbered_lines(300..400));
    eventually("the lines are queued", || queue(&site)["end"] == 400);
    daemon.kill();
    fs::remove_file(site.path("in/app.log")).unwrap();
    site.write(DATABASE, old);
    site.qctl(&["resume"]).exits(0);
    site.once();
    assert_each_once(delivered(&site, "out"), 0..400);
}

fn copy_folder(site: &Site, from: &str, to: &str) {
    assert!(site.command("cp").args(["-a", from, to]).status().unwrap().success());
}

/// Ships a file of new lines, and takes it away again.
fn ship(site: &Site, numbers: Range<u64>) {
    let path = site.write(&format!("in/{}.log", numbers.start), numbered_lines(numbers));
    site.once();
    fs::remove_file(path).unwrap();
}

#[test]
fn a_restored_or_wiped_folder_overwrites_nothing_and_skips_nothing() {
    let site = plain_site("data");
    ship(&site, 0..100);
    copy_folder(&site, "data", "backup");
    ship(&site, 100..200);
    fs::remove_dir_all(site.path("data")).unwrap();
    copy_folder(&site, "backup", "data");
    ship(&site, 200..300);
    fs::remove_dir_all(site.path("data")).unwrap();
    ship(&site, 300..400);
    assert_each_once(delivered(&site, "out"), 0..400);
}

#[test]
fn a_backup_copied_over_the_live_folder_loses_nothing() {
    let (site, _) = with_backlog();
    copy_folder(&site, "data", "backup");
    site.qctl(&["pause"]).exits(0);
    queue_up(&site, &[300..400, 400..500]);
    copy_folder(&site, "backup/.", "data");
    site.once();
    assert_each_once(delivered(&site, "out"), 0..500);
}

#[test]
fn two_clones_of_a_folder_share_a_destination() {
    let site = plain_site("data");
    ship(&site, 0..100);
    copy_folder(&site, "data", "clone");
    ship(&site, 100..200);
    site.config(&config("clone", &format!("{PLAIN}, path: out"), ""));
    ship(&site, 200..300);
    assert_each_once(delivered(&site, "out"), 0..300);
}

#[test]
fn a_monstrous_record_affects_only_itself() {
    let config = config("data", &format!("{PLAIN}, path: 'out/%Y'"), "lake: {type: parquet, path: lake}");
    let site = Site::with_config(&config.replace("{type: json}", "{type: json}, {type: time, field: time}"));
    let deep = format!("{{\"deep\":{}1{}}}\n", "[".repeat(10_000), "]".repeat(10_000));
    let late = "{\"time\":\"+300000-01-01T00:00:00Z\"}\n";
    site.write("in/app.log", numbered_lines(0..5) + &deep + late + &numbered_lines(5..10));
    site.once();
    let found = site.qctl(&["search", "--json", "--where", "$level = INFO"]).exits(0).records();
    assert_each_once(seqs(&found), 0..10);
    assert_eq!(["out", "lake"].map(|name| site.destination(name)["delivered"].take()), [12, 12]);
}
