//! The journal source, on journal files that systemd-journal-remote writes.

use std::fs;
use std::ops::Range;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;

use serde_json::{Value, json};
use shipq_storage::{DataFolder, OsFileSystem, StateUpdate};

use crate::harness::servers::{Server, stdout_of};
use crate::harness::{Ran, SHIPQ, Site, assert_each_once, eventually, seqs};

/// A site with the folder `journal` as its source.
struct Journal {
    site: Site,
    programs: PathBuf,
}

const FROM_START: &str = "paths: [journal], start_at: beginning";
const START_US: u64 = 1_798_761_600_000_000;

impl Journal {
    fn new(options: &str) -> Self {
        let programs = PathBuf::from(Server::shared("journal").get("JOURNAL_PROGRAMS"));
        let site = Site::new().env([("PATH", format!("{}:{}", programs.display(), std::env::var("PATH").unwrap()))]);
        fs::create_dir(site.path("journal")).unwrap();
        let journal = Self { site, programs };
        journal.configure(options);
        journal
    }

    fn configure(&self, options: &str) {
        self.site.config(&format!(
            "data_dir: data
metrics: {{listen: '127.0.0.1:0'}}
tasks:
  app:
    sources: {{in: {{type: journal, local: false, {options}}}}}
    processors: [{{type: rename_fields, fields: {{SEQ: seq}}}}]
    destinations: {{out: {{type: stdout, batch: {{interval: 20ms}}}}}}"
        ));
    }

    /// Creates a journal file, or appends to it.
    fn write(&self, file: &str, export: impl AsRef<[u8]>) {
        let mut command = self.site.command(self.programs.join("systemd-journal-remote").to_str().unwrap());
        command.args(["--split-mode=none", "-o"]).arg(self.site.path(file));
        stdout_of(command.arg(self.site.write("entries.export", export)));
    }

    fn once(&self) -> Vec<u64> {
        seqs(&self.site.once().records())
    }
}

/// The start of an entry. Each thousand is a boot of its own.
fn head(seq: u64) -> String {
    let (time, boot) = (START_US + seq, seq / 1000 + 1);
    format!("__REALTIME_TIMESTAMP={time}\n__MONOTONIC_TIMESTAMP={}\n_BOOT_ID={boot:032x}\nSEQ={seq}\n", seq + 1)
}

fn entries(numbers: Range<u64>, unit: &str) -> String {
    numbers.map(|seq| format!("{}_SYSTEMD_UNIT={unit}.service\nMESSAGE=entry {seq}\n\n", head(seq))).collect()
}

#[test]
#[ignore = "needs journal"]
fn binary_multi_line_and_long_fields_ship_whole() {
    let journal = Journal::new("paths: ['odd [1].journal'], start_at: beginning");
    let long = "long ".repeat(20_000);
    let values = [&b"a\rb\n\nc\x1b[0m"[..], b"bin\0\xffary", long.as_bytes()];
    let entry = |(seq, value): (usize, &[u8])| {
        let len = (value.len() as u64).to_le_bytes();
        [head(seq as u64).as_bytes(), b"TAG=a\nTAG=b\nMESSAGE\n", &len, value, b"\n\n"].concat()
    };
    journal.write("odd [1].journal", values.into_iter().enumerate().flat_map(entry).collect::<Vec<_>>());
    let records = journal.site.once().records();
    let column = |name: &str| records.iter().map(|record| record[name].clone()).collect::<Vec<_>>();
    assert_eq!(column("message"), ["a\rb\n\nc\x1b[0m", "bin\0\u{fffd}ary", &long]);
    assert_eq!(column("_error"), [Value::Null, json!("invalid UTF-8"), Value::Null]);
    assert_eq!([&records[1]["TAG"], &records[1]["_time"]], [&json!(["a", "b"]), &json!("2027-01-01T00:00:00.000001Z")]);
    assert!(journal.once().is_empty());
}

#[test]
#[ignore = "needs journal"]
fn each_entry_is_queued_once_across_sigkills_boots_and_files() {
    let journal = Journal::new(&format!("{FROM_START}, rate_limit: 300KB"));
    let site = &journal.site;
    journal.write("journal/a.journal", entries(0..0, "app"));
    let mut daemon = site.start();
    site.qctl(&["pause"]).exits(0);
    journal.write("journal/a.journal", entries(0..2500, "app"));
    let queued = || site.destination("out")["lag_records"].as_u64().unwrap();
    for _ in 0..4 {
        let before = queued();
        eventually("more is queued", || queued() > before.min(2499));
        daemon.kill();
        daemon = site.start();
    }
    journal.write("journal/b.journal", entries(2500..3100, "app"));
    site.qctl(&["resume"]).exits(0);
    site.wait_delivered("out", 3100);
    assert_eq!(daemon.metric("shipq_source_gaps_total", ""), 0.0);
    daemon.stop();
    assert_eq!(seqs(&site.printed()), Vec::from_iter(0..3100));
    assert!(journal.once().is_empty());
}

#[test]
#[ignore = "needs journal"]
fn start_at_end_skips_only_what_was_there_at_the_very_first_start() {
    let journal = Journal::new("paths: [journal]");
    journal.write("journal/a.journal", entries(0..10, "app"));
    assert!(journal.once().is_empty());
    journal.write("journal/a.journal", entries(10..40, "app"));
    assert_each_once(journal.once(), 10..40);

    let empty = Journal::new("paths: [journal]");
    assert!(empty.once().is_empty());
    empty.write("journal/a.journal", entries(0..30, "app"));
    assert_each_once(empty.once(), 0..30);
}

#[test]
#[ignore = "needs journal"]
fn a_vacuumed_cursor_is_a_reported_gap_and_the_next_entry_ships() {
    let journal = Journal::new(FROM_START);
    journal.write("journal/a.journal", entries(0..10, "app"));
    assert_each_once(journal.once(), 0..10);
    journal.write("journal/a.journal", entries(10..20, "app"));
    journal.write("journal/b.journal", entries(20..30, "app"));
    fs::remove_file(journal.site.path("journal/a.journal")).unwrap();
    let daemon = journal.site.start();
    journal.site.wait_delivered("out", 20);
    assert_each_once(seqs(&journal.site.printed()), 20..30);
    assert_eq!(daemon.metric("shipq_source_gaps_total", ""), 1.0);
    assert!(daemon.stop().contains("vacuumed"));
}

#[test]
#[ignore = "needs journal"]
fn a_journal_that_starts_over_with_an_earlier_clock_is_not_skipped() {
    let journal = Journal::new(FROM_START);
    journal.write("journal/a.journal", entries(5000..5010, "app"));
    assert_each_once(journal.once(), 5000..5010);
    fs::remove_file(journal.site.path("journal/a.journal")).unwrap();
    journal.write("journal/a.journal", entries(0..10, "app"));
    assert_each_once(seqs(&journal.site.once().says("gap in").records()), 0..10);
}

#[test]
#[ignore = "needs journal"]
fn the_cursor_passes_entries_of_other_units() {
    let journal = Journal::new(&format!("{FROM_START}, units: [rare]"));
    journal.write("journal/a.journal", entries(0..1, "rare") + &entries(1..500, "busy"));
    assert_each_once(journal.once(), 0..1);
    journal.configure(FROM_START);
    journal.write("journal/a.journal", entries(500..501, "busy"));
    assert_each_once(journal.once(), 500..501);
}

#[test]
#[ignore = "needs journal"]
fn a_missing_journal_shows_as_failing_and_holds_up_no_other() {
    let journal = Journal::new("paths: [later, journal], start_at: beginning");
    journal.write("journal/a.journal", entries(0..10, "app"));
    let daemon = journal.site.start();
    journal.site.wait_delivered("out", 10);
    let error = || journal.site.inspect()["tasks"][0]["sources"][0]["last_error"].to_string();
    eventually("the missing one is named", || error().contains("later") && daemon.log().contains("later"));
    fs::create_dir(journal.site.path("next")).unwrap();
    journal.write("next/a.journal", entries(10..20, "app"));
    fs::rename(journal.site.path("next"), journal.site.path("later")).unwrap();
    journal.site.wait_delivered("out", 20);
    assert_each_once(seqs(&journal.site.printed()), 0..20);
    assert_eq!(daemon.metric("shipq_source_up", ""), 1.0);
}

#[test]
#[ignore = "needs journal"]
fn a_source_whose_only_journal_is_unreadable_shows_as_failing() {
    let journal = Journal::new("paths: [later]");
    journal.site.shipq(&["run", "-c", "shipq.yaml", "--once"]).exits(1).says("later");
    let _daemon = journal.site.start();
    let error = || journal.site.inspect()["tasks"][0]["sources"][0]["last_error"].to_string();
    eventually("inspect has the cause", || error().contains("No such file"));
    // A journal that comes into being later is new from its first entry, whatever `start_at` says.
    fs::create_dir(journal.site.path("next")).unwrap();
    journal.write("next/a.journal", entries(0..10, "app"));
    fs::rename(journal.site.path("next"), journal.site.path("later")).unwrap();
    journal.site.wait_delivered("out", 10);
}

#[test]
#[ignore = "needs journal"]
fn the_cursor_does_not_pass_a_file_that_cannot_be_opened() {
    let journal = Journal::new(FROM_START);
    journal.write("journal/user.journal", entries(10..20, "app"));
    // Unlike a missing permission, a loop of links stops root too.
    std::os::unix::fs::symlink("system.journal", journal.site.path("journal/system.journal")).unwrap();
    let failed = journal.site.shipq(&["run", "-c", "shipq.yaml", "--once"]).exits(1).says("system.journal");
    fs::remove_file(journal.site.path("journal/system.journal")).unwrap();
    journal.write("journal/system.journal", entries(0..10, "app"));
    assert_each_once([seqs(&failed.records()), journal.once()].concat(), 0..20);
}

#[test]
#[ignore = "needs journal"]
fn a_host_whose_entries_arrive_after_later_ones_is_not_missed() {
    for paths in ["journal", "'journal/remote-*.journal'"] {
        let journal = Journal::new(&format!("paths: [{paths}], start_at: beginning"));
        journal.write("journal/remote-ahead.journal", entries(1000..2000, "app"));
        journal.write("journal/remote-behind.journal", entries(0..10, "app"));
        let daemon = journal.site.start();
        journal.site.wait_delivered("out", 1010);
        journal.write("journal/remote-behind.journal", entries(10..500, "app"));
        journal.write("journal/remote-new.journal", entries(500..900, "app"));
        journal.site.wait_delivered("out", 1900);
        assert_eq!(daemon.metric("shipq_source_gaps_total", ""), 0.0);
        daemon.stop();
        // One file can hold several hosts, too.
        journal.write("journal/remote-ahead.journal", entries(900..1000, "app"));
        assert_each_once([seqs(&journal.site.printed()), journal.once()].concat(), 0..2000);
    }
}

#[test]
#[ignore = "needs journal"]
fn a_single_file_is_followed_through_rotation_and_its_copies_are_not_read_again() {
    let journal = Journal::new("paths: [journal/a.journal, 'journal/a@*'], start_at: beginning");
    journal.write("journal/a.journal", entries(0..10, "app"));
    fs::copy(journal.site.path("journal/a.journal"), journal.site.path("journal/a@copy.journal")).unwrap();
    assert_each_once(journal.once(), 0..10);
    journal.configure("paths: [journal/a.journal], start_at: beginning");
    journal.write("journal/a.journal", entries(10..20, "app"));
    fs::rename(journal.site.path("journal/a.journal"), journal.site.path("journal/a@1.journal")).unwrap();
    journal.write("journal/a.journal", entries(20..30, "app"));
    assert_eq!(journal.once(), Vec::from_iter(10..30));
}

#[test]
#[ignore = "needs journal"]
fn a_damaged_file_holds_up_no_other() {
    let journal = Journal::new(FROM_START);
    let once = || journal.site.shipq(&["run", "-c", "shipq.yaml", "--once"]);
    journal.write("journal/a.journal", entries(0..10, "app"));
    fs::File::options().write(true).open(journal.site.path("journal/a.journal")).unwrap().set_len(4096).unwrap();
    journal.write("journal/b.journal", entries(10..20, "app"));
    let first = seqs(&once().exits(1).says("a.journal").records());
    // This is how journald sets a damaged file aside.
    fs::rename(journal.site.path("journal/a.journal"), journal.site.path("journal/a@0.journal~")).unwrap();
    assert_each_once([first, seqs(&once().exits(0).says("is damaged").records())].concat(), 10..20);
    journal.site.write("journal/notes.journal", "dear diary");
    once().exits(1).says("notes.journal: it is not a journal file");
}

#[test]
#[ignore = "needs journal"]
fn a_cursor_that_was_stored_for_a_whole_folder_still_holds() {
    let journal = Journal::new(FROM_START);
    let (site, folder) = (&journal.site, journal.site.path("journal").display().to_string());
    journal.configure(&format!("paths: ['{folder}']"));
    site.once();
    journal.write("journal/a.journal", entries(0..10, "app"));
    journal.write("journal/b.journal", entries(10..20, "app"));
    let mut last = site.command("journalctl");
    let shown = String::from_utf8(stdout_of(last.args(["-D", "journal", "-q", "-n1", "--show-cursor"]))).unwrap();
    {
        let data = DataFolder::open_existing(Arc::new(OsFileSystem), site.path("data")).unwrap();
        let (queue, cursor) = (data.open_stored_queue("app").unwrap(), shown.rsplit(' ').next().unwrap().trim());
        queue.appender("in").append(&[], &[StateUpdate { key: folder.into(), value: Some(cursor.into()) }]).unwrap();
        queue.commit().unwrap();
    }
    journal.write("journal/b.journal", entries(20..30, "app"));
    journal.write("journal/c.journal", entries(30..40, "app"));
    // A file that can't be read holds up no other, and the cursor still counts for it once it can.
    let whole = fs::read(site.path("journal/a.journal")).unwrap();
    fs::write(site.path("journal/a.journal"), &whole[..4096]).unwrap();
    let failed = site.shipq(&["run", "-c", "shipq.yaml", "--once"]).exits(1).says("a.journal");
    assert_eq!(seqs(&failed.records()), Vec::from_iter(20..40));
    fs::write(site.path("journal/a.journal"), whole).unwrap();
    assert!(journal.once().is_empty());
    // From then on, it no longer hides entries with earlier times.
    journal.write("journal/late.journal", entries(0..5, "app"));
    assert_eq!(journal.once(), Vec::from_iter(0..5));
}

const MACHINE: &str = "0123456789abcdef0123456789abcdef";

/// The scratch folder stands in for the host's, in a mount namespace of the daemon's own.
struct Host(Journal);

impl Host {
    /// `own_id` is what /etc/machine-id holds.
    fn new(own_id: &str) -> Option<Self> {
        let host = Self(Journal::new(""));
        let site = &host.0.site;
        site.config(
            &fs::read_to_string(site.path("shipq.yaml")).unwrap().replace("local: false,", "start_at: beginning"),
        );
        site.write("machine-id", own_id);
        for folder in [MACHINE, "remote"] {
            fs::create_dir_all(site.path(format!("log/journal/{folder}"))).unwrap();
        }
        let is_allowed = host.command(&["true"]).status().is_ok_and(|status| status.success());
        is_allowed.then_some(host).or_else(|| {
            eprintln!("skipped: this machine allows no mount namespace");
            None
        })
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let script = "mount --bind log /var/log && mount --bind machine-id /etc/machine-id && mount -t tmpfs none /run && exec \"$@\"";
        let mut command = self.0.site.command("unshare");
        command.args(["--user", "--map-root-user", "--mount", "sh", "-c", script, "sh"]).args(arguments);
        command
    }

    fn file(&self) -> String {
        format!("log/journal/{MACHINE}/system.journal")
    }

    fn log(&self, numbers: Range<u64>) {
        self.0.write(
            &self.file(),
            entries(numbers, "a").replace("MESSAGE=", &format!("_MACHINE_ID={MACHINE}\nMESSAGE=")),
        );
    }

    fn once(&self) -> Ran {
        Ran::from(self.command(&[SHIPQ, "run", "-c", "shipq.yaml", "--once"]).output().unwrap()).exits(0)
    }
}

#[test]
#[ignore = "needs journal"]
fn the_hosts_journal_has_every_boot_and_no_other_host_moves_its_cursor() {
    // In a container, the journal that is mounted has another machine's id.
    for host in [MACHINE, &"f".repeat(32)].into_iter().filter_map(Host::new) {
        let site = &host.0.site;
        host.log(995..1005);
        host.0.write("log/journal/remote/remote-other.journal", entries(5000..5001, "a"));
        let printed = fs::File::create(site.path("daemon.out")).unwrap();
        let mut daemon = host.command(&[SHIPQ, "run", "-c", "shipq.yaml"]).stdout(printed).spawn().unwrap();
        let waited = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            eventually("both boots ship", || site.printed().len() >= 10);
            host.log(1005..1010);
            eventually("the later entries ship", || site.printed().len() >= 15);
        }));
        daemon.kill().and_then(|()| daemon.wait()).unwrap();
        waited.unwrap();
        assert_each_once(seqs(&site.printed()), 995..1010);
    }
}

#[test]
#[ignore = "needs journal"]
fn the_hosts_journal_resumes_and_reports_a_cursor_that_is_gone() {
    let Some(host) = Host::new(MACHINE) else { return };
    for numbers in [5000..5010, 5010..5020] {
        host.log(numbers.clone());
        assert_each_once(seqs(&host.once().records()), numbers);
    }
    for (numbers, cause) in [(5030..5040, "vacuumed"), (0..10, "earlier times")] {
        fs::remove_file(host.0.site.path(host.file())).unwrap();
        host.log(numbers.clone());
        assert_each_once(seqs(&host.once().says(cause).records()), numbers);
    }
}
