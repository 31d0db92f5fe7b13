//! Reloading, and the state that a changed config leaves behind.

use std::io::Write;
use std::net::{TcpListener, TcpStream};

use rustix::process::Signal;

use crate::harness::{Daemon, Site, eventually, folder, free_port, numbered_lines, task};

/// Saves a config, sends SIGHUP, and waits for the verdict.
fn reload(site: &Site, daemon: &Daemon, config: &str) {
    let verdicts = || ["reloaded the config", "cannot reload"].map(|verdict| daemon.log().matches(verdict).count());
    let before = verdicts();
    site.config(config);
    daemon.signal(Signal::HUP);
    eventually("the reload ends", || verdicts() != before);
}

#[test]
fn a_swapped_symlink_reloads_and_a_broken_config_leaves_the_old_one_running() {
    let site = Site::new();
    let publish = |version: &str, config: &str| {
        site.write(&format!("{version}/shipq.yaml"), config);
        std::os::unix::fs::symlink(version, site.path("..next")).unwrap();
        std::fs::rename(site.path("..next"), site.path("..data")).unwrap();
    };
    publish("..1", &task("", &[folder("a", "")]));
    std::os::unix::fs::symlink("..data/shipq.yaml", site.path("shipq.yaml")).unwrap();
    let daemon = site.start();

    publish("..2", &task("", &[folder("a", "wehn: x")]));
    eventually("it says why", || daemon.log().contains("did you mean `when`?"));
    site.write("in/a.log", numbered_lines(0..10));
    site.expect_archived("a", 10);
    assert_eq!(daemon.metric("shipq_config_error", ""), 1.0);

    publish("..3", &task("", &[folder("a", "processors: [{type: add_fields, fields: {fixed: 'yes'}}]")]));
    eventually("it reloads", || daemon.log().contains("reloaded"));
    site.append("in/a.log", numbered_lines(10..20));
    site.expect_archived("a", 20);
    assert_eq!(site.archived("a").iter().filter(|record| record["fixed"] == "yes").count(), 10);
    assert_eq!(daemon.metric("shipq_config_error", ""), 0.0);
}

#[test]
fn what_did_not_change_keeps_its_connections() {
    let address = format!("127.0.0.1:{}", free_port());
    let sources =
        format!("processors: [], sources: {{net: {{type: syslog, listen: 'tcp://{address}', protocol: none}}}}");
    let site = Site::with_config(&task(&sources, &[folder("a", "")]));
    let daemon = site.start();
    let mut sender = TcpStream::connect(&address).unwrap();
    sender.write_all(b"before\n").unwrap();
    site.wait_delivered("a", 1);
    reload(&site, &daemon, &task(&sources, &[folder("a", "batch: {interval: 20ms}"), folder("b", "")]));
    sender.write_all(b"after\n").unwrap();
    site.wait_delivered("a", 2);
    site.wait_delivered("b", 1);
}

#[test]
fn neither_a_reload_nor_a_stop_waits_for_a_destination_that_does_not_answer() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", silent.local_addr().unwrap());
    let down =
        |path: &str| format!("down: {{type: http, urls: ['{url}/{path}'], timeout: 1h, batch: {{interval: 1ms}}}}");
    let site = Site::with_config(&task("", &[down("old")]));
    site.write("in/a.log", numbered_lines(0..10));
    let daemon = site.start();
    let _first_request = silent.accept().unwrap();
    reload(&site, &daemon, &task("", &[down("new"), folder("a", "start_at: beginning")]));
    site.expect_archived("a", 10);
    let _second_request = silent.accept().unwrap();
    assert!(!daemon.stop().contains("did not stop in time"));
    assert_eq!(site.destination("down")["lag_records"], 10);
}

#[test]
fn a_renamed_destination_is_reported_and_can_be_adopted() {
    let site = Site::with_config(&task("", &[folder("old", "batch: {interval: 1h}")]));
    site.write("in/a.log", numbered_lines(0..10));
    let daemon = site.start();
    eventually("the lines are queued", || site.destination("old")["lag_records"] == 10);
    site.qctl(&["drop", "--destination", "old", "--yes"]).exits(1).says("still in the config");

    reload(&site, &daemon, &task("", &[folder("new", "")]));
    assert!(
        daemon.log().contains("destination old of task app is not in the config, and has left behind 10 undelivered")
    );
    site.qctl(&["adopt", "--destination", "old", "new", "--yes"]).exits(0);
    site.expect_archived("new", 10);
    assert_eq!(site.inspect()["left_behind"], serde_json::json!([]));
}

#[test]
fn renamed_from_carries_state_over_exactly() {
    let site = Site::with_config(&task("", &[folder("old", "batch: {interval: 1h}")]));
    site.write("in/a.log", numbered_lines(0..10));
    let daemon = site.start();
    eventually("the lines are queued", || site.destination("old")["lag_records"] == 10);
    let options = "renamed_from: app, sources: {logs: {type: file, paths: ['in/*.log'], renamed_from: files}}";
    reload(&site, &daemon, &task(options, &[folder("new", "renamed_from: old")]).replace("  app:", "  shop:"));
    site.append("in/a.log", numbered_lines(10..20));
    site.wait_delivered("new", 20);
    daemon.stop();
    site.once();
    site.expect_archived("new", 20);
    assert_eq!(site.inspect()["tasks"].as_array().unwrap().len(), 1);
}

#[test]
fn a_removed_task_keeps_its_data_until_it_is_dropped() {
    let site = Site::with_config(&task("", &[folder("a", "batch: {interval: 1h}")]));
    site.write("in/a.log", numbered_lines(0..10));
    let daemon = site.start();
    eventually("the lines are queued", || site.destination("a")["lag_records"] == 10);
    reload(&site, &daemon, "tasks: {other: {destinations: {out: {type: stdout}}}}");
    assert_eq!(site.inspect()["left_behind"][0]["undelivered_records"], 10);
    site.qctl(&["drop", "--task", "app"]).exits(2).says("10 undelivered records");
    site.qctl(&["drop", "--task", "app", "--yes"]).exits(0);
    assert_eq!(site.inspect()["left_behind"], serde_json::json!([]));
}

#[test]
fn a_destination_removed_when_up_to_date_never_jams_the_queue() {
    let site = Site::with_config(&task("queue: {max_size: 1MiB}", &[folder("a", ""), folder("gone", "")]));
    site.once();
    site.config(&task("queue: {max_size: 1MiB}", &[folder("a", "")]));
    site.write("in/a.log", numbered_lines(0..40_000));
    site.once().says("destination gone of task app is not in the config");
    site.expect_archived("a", 40_000);
}

#[test]
fn two_hundred_reloads_under_load_lose_and_leak_nothing() {
    let config = |round: u64| {
        let sources =
            format!("sources: {{files: {{type: file, paths: ['in/*.log'], fields: {{round: r{}}}}}}}", round / 3);
        let changing = folder("changing", &format!("batch: {{interval: {}ms}}", 20 + round % 2));
        let down = folder("down", &format!("batch: {{interval: {}ms}}", 20 + round % 5));
        task(&sources, &[folder("steady", ""), changing, down]) + if round % 7 == 3 { "broken: [" } else { "" }
    };
    let site = Site::with_config(&config(0));
    site.block("down");
    let daemon = site.start();
    let count = |folder| std::fs::read_dir(format!("/proc/{}/{folder}", daemon.pid())).unwrap().count();
    let mut early = (0, 0);
    for round in 0..200 {
        site.append("in/a.log", numbered_lines(round * 50..(round + 1) * 50));
        reload(&site, &daemon, &config(round));
        if round == 20 {
            site.wait_delivered("changing", 21 * 50);
            early = (count("fd"), count("task"));
        }
    }
    site.expect_archived("steady", 10_000);
    site.expect_archived("changing", 10_000);
    eventually("no descriptor or thread is left over", || count("fd") <= early.0 + 2 && count("task") <= early.1 + 2);
    site.unblock("down");
    site.expect_archived("down", 10_000);
}

#[test]
fn the_metrics_listener_moves_on_its_own_port_and_stays_if_it_cannot() {
    let config = |address: &str| task("", &[folder("a", "")]).replace("127.0.0.1:0", address);
    let port = free_port();
    let site = Site::with_config(&config(&format!("127.0.0.1:{port}")));
    let daemon = site.start();
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    reload(&site, &daemon, &config(&taken.local_addr().unwrap().to_string()));
    assert_eq!(daemon.metric("shipq_config_error", ""), 1.0);
    // Another spelling of the same address, which can be bound only once the old listener has let go.
    reload(&site, &daemon, &config(&format!("[::ffff:127.0.0.1]:{port}")));
    eventually("it has moved", || daemon.metric("shipq_config_error", "") == 0.0);
}

#[test]
fn a_whole_file_that_is_half_gathered_follows_a_rename() {
    let source = "processors: [], sources: {files: {type: file, paths: [in/*], whole_files: true, flush_after: 1ms}}";
    let patient = folder("old", "batch: {size: 1MiB, interval: 1h}");
    let site = Site::with_config(&task(source, &[patient]));
    let content = "x".repeat(1_500_000);
    site.write("in/a.bin", &content);
    let daemon = site.start();
    eventually("the first piece is gathered", || site.destination("old")["position"] != 0);
    daemon.stop();
    assert_eq!(site.files("out", "").len(), 0);

    let renamed = task(&format!("renamed_from: app, {source}"), &[folder("new", "renamed_from: old")]);
    site.config(&renamed.replace("  app:", "  shop:"));
    site.once();
    let objects = site.files("out", "");
    assert!(objects.len() == 1 && std::fs::read(&objects[0]).unwrap() == content.as_bytes(), "{objects:?}");

    site.config(&task(source, &[]));
    site.qctl(&["drop", "--task", "shop", "--yes"]).exits(0);
    assert!(!site.path("shipq-data/work/shop").exists());
}
