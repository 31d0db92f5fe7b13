//! The `file` source on a real file system. Which file is which is tested in depth beside its code, on a model.

mod containers;
mod qctl;
mod rotation;

use std::fs::{self, File, Permissions};
use std::io::Write;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::process::CommandExt;

use serde_json::Value;

use crate::harness::{Ran, SHIPQ, Site, assert_each_once, eventually, numbered_lines, seqs};

/// `source` is the inside of a YAML mapping.
fn site(source: &str) -> Site {
    Site::with_config(&format!(
        "data_dir: data\nmetrics: {{listen: '127.0.0.1:0'}}\ntasks:\n  app:\n    sources:\n      logs: {{type: file, {source}}}\n    \
         processors: [{{type: json, keep_original: true}}]\n    destinations:\n      out: {{type: stdout, batch: {{interval: 10ms}}}}\n"
    ))
}

fn raws(records: &[Value]) -> Vec<&str> {
    records.iter().map(|record| record["_raw"].as_str().unwrap()).collect()
}

#[track_caller]
fn wait_for(site: &Site, records: usize) -> Vec<Value> {
    eventually(&format!("{records} records are printed"), || site.printed().len() >= records);
    site.printed()
}

#[test]
fn a_second_run_ships_only_what_is_new() {
    let site = site("paths: ['logs/**/*.log'], fields: {zone: '${ZONE}'}").env([("ZONE", "b")]);
    site.write("logs/a/app.log", "\u{feff}one\r\n\r\ntwo");
    let records = site.once().records();
    assert_eq!(raws(&records), ["one", "two"]);
    assert_eq!(records[0]["_path"], site.path("logs/a/app.log").to_str().unwrap());
    assert_eq!(records[0]["zone"], "b");
    site.append("logs/a/app.log", "\r\nthree\r\n");
    assert_eq!(raws(&site.once().records()), ["three"]);
    assert!(site.once().records().is_empty());
}

#[test]
fn excluding_a_folder_stops_the_files_that_were_followed_in_it() {
    let site = site("paths: ['logs/**/*.log']");
    site.write("logs/audit/a.log", "before\n");
    assert_eq!(raws(&site.once().records()), ["before"]);
    site.config(&fs::read_to_string(site.path("shipq.yaml")).unwrap().replace("paths:", "exclude: [audit], paths:"));
    site.append("logs/audit/a.log", "private\n");
    site.write("logs/b.log", "public\n");
    assert_eq!(raws(&site.once().records()), ["public"]);
}

#[test]
fn a_file_moved_to_a_folder_below_while_stopped_is_finished_first() {
    let site = site("paths: [logs/app.log]");
    site.write("logs/app.log", "one\n");
    site.once();
    site.append("logs/app.log", "two\n");
    fs::create_dir(site.path("logs/old")).unwrap();
    fs::rename(site.path("logs/app.log"), site.path("logs/old/app.log.1")).unwrap();
    site.write("logs/app.log", "three\n");
    assert_eq!(raws(&site.once().records()), ["two", "three"]);
}

#[test]
fn a_glob_that_matches_nothing_is_named() {
    site("paths: ['typo/*.log']").once().says(r#"no file matches ["typo/*.log"]"#);
}

#[test]
fn once_leaves_a_line_that_is_still_being_written() {
    let site = site("paths: [app.log]");
    let mut writer = File::create(site.path("app.log")).unwrap();
    writer.write_all(b"whole\nha").unwrap();
    assert_eq!(raws(&site.once().records()), ["whole"]);
    writer.write_all(b"lf\n").unwrap();
    assert_eq!(raws(&site.once().records()), ["half"]);
}

#[test]
fn folders_that_appear_later_and_links_are_followed() {
    let site = site("paths: ['logs/*/**/*.log', current.log]");
    let _daemon = site.start();
    site.write("logs/host/deep/er/app.log", numbered_lines(0..10));
    wait_for(&site, 10);
    symlink(site.write("store/first", numbered_lines(10..20)), site.path("current.log")).unwrap();
    symlink("deep/er/app.log", site.path("logs/host/again.log")).unwrap();
    assert_eq!(wait_for(&site, 20)[19]["_path"], site.path("current.log").to_str().unwrap());
    symlink(site.write("store/second", numbered_lines(20..30)), site.path("next")).unwrap();
    fs::rename(site.path("next"), site.path("current.log")).unwrap();
    site.append("store/first", numbered_lines(30..40));
    assert_each_once(seqs(&wait_for(&site, 40)), 0..40);
}

#[test]
fn a_deleted_file_is_drained_and_its_space_freed() {
    let site = site("paths: [app.log], rate_limit: 100KB");
    site.write("app.log", numbered_lines(0..2000));
    let daemon = site.start();
    wait_for(&site, 1);
    fs::remove_file(site.path("app.log")).unwrap();
    assert_each_once(seqs(&wait_for(&site, 2000)), 0..2000);
    eventually("the file is closed", || {
        let descriptors = fs::read_dir(format!("/proc/{}/fd", daemon.pid())).unwrap().flatten();
        !descriptors.flat_map(|entry| entry.path().read_link()).any(|path| path.to_string_lossy().contains("app.log"))
    });
    eventually("nothing is unread", || daemon.metric("shipq_source_unread_bytes", "logs") == 0.0);
}

#[test]
fn unread_bytes_and_bad_files_are_measured() {
    let site = site("paths: ['*.log'], rate_limit: 1KB");
    site.write("big.log", numbered_lines(0..10_000));
    site.write("binary.log", b"\x7fELF\0\0\0\n");
    let daemon = site.start();
    eventually("the metrics are set", || {
        daemon.metrics().contains("file_errors_total") && daemon.metric("shipq_source_file_errors_total", "logs") == 1.0
    });
    assert!(daemon.metric("shipq_source_unread_bytes", "logs") > 500_000.0);
}

#[test]
fn what_cannot_be_read_is_skipped_with_one_warning_each() {
    let site = site("paths: ['**/*'], exclude: ['*.yaml', shipq]");
    site.write("logs/good.log", "good\n");
    fs::set_permissions(site.write("logs/secret.log", "secret\n"), Permissions::from_mode(0o000)).unwrap();
    rustix::fs::mkfifoat(rustix::fs::CWD, site.path("logs/pipe.log"), rustix::fs::Mode::RWXU).unwrap();
    symlink("self.log", site.path("logs/self.log")).unwrap();
    symlink("..", site.path("logs/up")).unwrap();

    // Root can read anything, and nobody else may be able to reach the build folder.
    let mut command = site.command(SHIPQ);
    if rustix::process::geteuid().is_root() {
        fs::hard_link(SHIPQ, site.path("shipq")).or_else(|_| fs::copy(SHIPQ, site.path("shipq")).map(drop)).unwrap();
        fs::set_permissions(site.path(""), Permissions::from_mode(0o777)).unwrap();
        command = site.command("./shipq");
        command.uid(65534).gid(65534);
    }
    command.args(["run", "-c", "shipq.yaml", "--once"]).stdout(File::create(site.path("printed")).unwrap());
    let ran = Ran::from(command.output().unwrap()).exits(0);
    assert_eq!(raws(&crate::harness::ndjson(&fs::read_to_string(site.path("printed")).unwrap())), ["good"]);
    for name in ["secret.log", "pipe.log", "self.log", "up", "data", "printed"] {
        assert_eq!(ran.stderr.matches(&format!("/{name}\": skipped")).count(), 1, "{name} in:\n{}", ran.stderr);
    }
}

#[test]
fn a_destinations_folder_is_not_read_back() {
    for (glob, folder) in [("**/*", "out"), ("*", "."), ("out/**", "out")] {
        let site = Site::with_config(&format!(
            "data_dir: data\ntasks:\n  app:\n    sources: {{logs: {{type: file, paths: ['{glob}', app.log]}}}}\n    \
             destinations: {{out: {{type: archive, path: {folder}, format: text, compression: none}}}}\n"
        ));
        site.write("app.log", "one\n");
        site.once();
        let delivered = site.destination("out")["delivered"].clone();
        site.once();
        assert!(delivered.as_u64() >= Some(1));
        assert_eq!(site.destination("out")["delivered"], delivered, "{glob}");
    }
}

#[test]
fn mistakes_in_the_options_are_refused() {
    for (source, words) in [
        ("paths: []", "`paths` is missing"),
        ("paths: ['[a']", "not a valid glob"),
        ("paths: [a], encoding: klingon", "unknown encoding"),
        ("paths: [a], multiline: {start: a, end: b}", "exactly one of"),
        ("paths: [a], live_file: b", "needs `order: name`"),
        ("paths: [a], flush_afer: 1s", "flush_after"),
    ] {
        site(source).shipq(&["check", "-c", "shipq.yaml"]).exits(2).says(words);
    }
}
