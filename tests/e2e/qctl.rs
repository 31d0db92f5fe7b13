//! `qctl`'s verbs, with the daemon up and down.

use std::fs::Permissions;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::process::Stdio;

use crate::harness::broker::Topic;
use crate::harness::cluster::Cluster;
use crate::harness::servers::Server;
use crate::harness::{QCTL, Site, eventually, folder, numbered_lines, seqs, task};

fn with_backlog(options: &str, lines: &str) -> (Site, crate::harness::Daemon) {
    let site = Site::with_config(&task(options, &[folder("a", "batch: {interval: 1h}")]));
    site.write("in/a.log", lines);
    let daemon = site.start();
    eventually("the lines are queued", || site.destination("a")["lag_records"] == lines.lines().count());
    (site, daemon)
}

#[test]
fn inspect_and_peek_agree_with_the_daemon_up_or_down() {
    let (site, daemon) = with_backlog("", &(numbered_lines(0..30) + "\x1b[2J\u{9b}gone\n"));
    let look = || {
        let queue = site.inspect()["tasks"][0]["queue"].clone();
        assert!(queue["records"] == 31 && queue["segments"] == 1 && queue["bytes"].as_u64().unwrap() > 2000, "{queue}");
        let peeked = site.qctl(&["peek", "--from", "7", "-n", "2", "--json"]).exits(0).records();
        assert!(
            peeked.len() == 2 && peeked[1]["_position"] == 8 && peeked[1]["_raw"] == numbered_lines(8..9).trim_end()
        );
        assert_eq!(site.qctl(&["peek", "--from", "1h", "-n", "99", "--json"]).exits(0).records().len(), 31);
        site.qctl(&["peek", "30"]).exits(0).says(r"\u{1b}[2J\u{9b}gone");
        site.qctl(&["peek", "--from", "99"]).exits(1).says("runs from 0 to 31");
        site.qctl(&["inspect", "--task", "nope"]).exits(2).says("there is app");
    };
    look();
    site.qctl(&["inspect"]).says("is running").says("batching");
    daemon.stop();
    look();
    site.qctl(&["inspect"]).says("not running");
    site.qctl(&["flush"]).exits(1).says("no daemon");
}

#[test]
fn qctl_works_while_the_config_is_broken() {
    let (site, _daemon) = with_backlog("", &numbered_lines(0..3));
    site.config("tasks: {app: {destinations: {a: {type: http, urls: '${NOT_SET_HERE}', tpyo: 1}}}}");
    eventually("it says why the config is not in use", || {
        site.qctl(&["inspect"]).exits(0).stdout.contains("NOT_SET_HERE")
    });
}

#[test]
fn flush_ends_a_batch_and_a_pause_outlives_a_restart() {
    let (site, daemon) = with_backlog("", &numbered_lines(0..10));
    site.qctl(&["flush"]).exits(0).says("Flushed 10 records");
    assert_eq!(site.archived("a").len(), 10);

    site.qctl(&["pause"]).exits(0);
    site.append("in/a.log", numbered_lines(10..20));
    daemon.stop();
    site.shipq(&["run", "-c", "shipq.yaml", "--once"]).exits(1).says("is paused");
    assert_eq!((site.archived("a").len(), &site.destination("a")["state"]), (10, &"paused".into()));

    let _daemon = site.start();
    site.qctl(&["resume"]).exits(0);
    site.qctl(&["flush"]).exits(0);
    site.expect_archived("a", 20);
}

#[test]
fn rewind_delivers_retained_records_again_and_a_new_destination_can_start_at_them() {
    let (site, daemon) = with_backlog("queue: {retain: 1h}", &numbered_lines(0..10));
    site.qctl(&["flush"]).exits(0);
    site.qctl(&["rewind", "--to", "6"]).exits(2).says("4 records a second time");
    site.qctl(&["rewind", "--to", "6", "--yes"]).exits(0);
    site.qctl(&["flush"]).exits(0);
    daemon.stop();
    site.qctl(&["rewind", "--to", "start", "--yes"]).exits(0);
    site.config(&task(
        "queue: {retain: 1h}",
        &[folder("a", ""), folder("all", "start_at: beginning"), folder("new", "")],
    ));
    site.once();

    let mut again = seqs(&site.archived("a"));
    again.sort_unstable();
    assert_eq!(again, (0..10).flat_map(|seq| vec![seq; if seq < 6 { 2 } else { 3 }]).collect::<Vec<_>>());
    site.expect_archived("all", 10);
    assert!(site.archived("new").is_empty());
    site.qctl(&["pause"]).exits(2).says("--destination");
}

#[test]
#[ignore = "needs kafka, opensearch"]
fn a_rewind_on_a_second_tier_is_not_taken_for_duplicates() {
    let (topic, cluster) =
        (Topic::new(&Server::shared("kafka"), 1, &[]), Cluster::opensearch(&Server::shared("opensearch")));
    let agent = Site::with_config(&task("", &[format!("out: {{{}}}", topic.destination())]));
    agent.write("in/a.log", numbered_lines(0..10));
    agent.once();
    let Topic { name, broker, .. } = &topic;
    let source = format!("{{type: kafka, brokers: ['{broker}'], topics: [{name}], group: {name}}}");
    let options = format!("sources: {{agents: {source}}}, processors: [], queue: {{retain: 1h}}");
    let tier = Site::with_config(&task(&options, &[format!("out: {{{}}}", cluster.destination(name))]));
    tier.once();
    assert_eq!(cluster.hits(name).len(), 10);
    tier.qctl(&["rewind", "--to", "start", "--yes"]).exits(0);
    tier.once();
    assert_eq!(cluster.hits(name).len(), 20);
}

#[test]
fn tap_shows_live_records_as_the_destination_sees_them() {
    let site = Site::with_config(&task("", &[folder("a", "processors: [{type: drop_fields, fields: [message]}]")]));
    let _daemon = site.start();
    let mut tap = site.command(QCTL);
    let mut tap =
        tap.args(["-c", "shipq.yaml", "tap", "--where", "$seq = 3", "-n", "1"]).stdout(Stdio::piped()).spawn().unwrap();
    eventually("the tap has seen one", || {
        site.append("in/a.log", numbered_lines(0..5));
        tap.try_wait().unwrap().is_some()
    });
    let seen: Vec<_> = BufReader::new(tap.stdout.take().unwrap()).lines().map(Result::unwrap).collect();
    assert!(tap.wait().unwrap().success());
    assert!(seen.len() == 1 && seen[0].contains(r#""seq":3"#) && !seen[0].contains("message"), "{seen:?}");
    site.qctl(&["tap", "--where", "$a = ("]).exits(2);
}

#[test]
fn top_prints_one_screen_away_from_a_terminal() {
    let (site, _daemon) = with_backlog("", &numbered_lines(0..1234));
    site.qctl(&["top", "--interval", "100ms"]).exits(0).says("RECORDS/S").says("batching").says("1,234");
}

#[test]
fn top_shows_long_names_whole_and_only_the_destination_that_is_asked_for() {
    let names = ["elasticsearch-eu-west", "elasticsearch-eu-north"];
    let site = Site::with_config(&task("", &names.map(|name| folder(name, ""))));
    site.once();
    let ran = site.qctl(&["top", "--interval", "100ms", "--destination", names[0]]).exits(0).says(names[0]);
    assert!(!ran.stdout.contains(names[1]), "{}", ran.stdout);
}

#[test]
fn a_flush_that_flushes_nothing_fails() {
    let site = Site::with_config(&task("", &["a", "b"].map(|name| folder(name, ""))));
    site.once();
    site.qctl(&["pause", "-d", "a"]).exits(0);
    site.qctl(&["pause", "-d", "b"]).exits(0);
    site.qctl(&["flush"]).exits(1).says("nothing was flushed");
}

#[test]
fn search_works_while_the_config_is_broken() {
    let config = task("", &["lake: {type: parquet, path: lake}".to_owned()]);
    let site = Site::with_config(&config);
    site.write("in/a.log", numbered_lines(0..20));
    site.once();
    site.config(&config.replace("path: lake", "path: '${ONLY_THE_DAEMON_HAS_THIS}'"));
    assert_eq!(seqs(&site.qctl(&["search", "--json", "line 19"]).exits(0).records()), [19]);
}

#[test]
fn what_root_makes_belongs_to_the_owner_of_the_data_folder() {
    if !rustix::process::geteuid().is_root() {
        return;
    }
    let site = Site::with_config(&task("", &[folder("a", "")]));
    // Only root's powers open the log, and the site itself.
    std::fs::set_permissions(site.write("in/a.log", numbered_lines(0..5)), Permissions::from_mode(0o600)).unwrap();
    std::fs::create_dir(site.path("shipq-data")).unwrap();
    std::os::unix::fs::chown(site.path("shipq-data"), Some(65534), Some(65534)).unwrap();
    // As in a container, which has no CAP_LEASE.
    let run = ["--bounding-set=-lease", env!("CARGO_BIN_EXE_shipq"), "run", "-c", "shipq.yaml", "--once"];
    crate::harness::Ran::from(site.command("setpriv").args(run).output().unwrap()).exits(0);
    site.expect_archived("a", 5);
    std::fs::set_permissions(site.path(""), Permissions::from_mode(0o755)).unwrap();
    std::fs::remove_file(site.path("shipq-data/queues/app/state.redb")).unwrap();
    site.qctl(&["repair"]).exits(0);
    let others = site.command("find").args(["shipq-data", "out", "!", "-uid", "65534"]).output().unwrap();
    assert_eq!(crate::harness::Ran::from(others).exits(0).stdout, "");
}

#[test]
fn both_programs_make_completions_and_man_pages() {
    let site = Site::new();
    site.shipq(&["completions", "bash"]).exits(0).says("--patience");
    site.qctl(&["completions", "zsh"]).exits(0).says("rewind");
    site.shipq(&["man"]).exits(0).says(".TH shipq");
    site.qctl(&["man", "pages"]).exits(0);
    assert!(site.path("pages/qctl-dlq-replay.1").exists());
}

#[test]
fn flush_waits_for_replayed_letters_too() {
    let strict = "processors: [{type: regex, pattern: '^(?<never>x)', on_error: dead_letter}]";
    let (site, daemon) = with_backlog(strict, &numbered_lines(0..10));
    site.qctl(&["flush"]).exits(0);
    daemon.stop();
    site.config(&task("", &[folder("a", "batch: {interval: 1h}")]));
    std::fs::remove_dir_all(site.path("out/a")).ok();
    site.block("a");
    let _daemon = site.start();
    site.qctl(&["dlq", "replay"]).exits(0);
    site.qctl(&["flush"]).exits(1).says("is failing");
    site.unblock("a");
    site.qctl(&["flush"]).exits(0);
    assert_eq!(site.archived("a").len(), 10);
}
