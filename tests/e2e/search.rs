//! `qctl search` over a `parquet` destination.

use serde_json::json;

use crate::harness::readers::python;
use crate::harness::{QCTL, Ran, Site, numbered_lines, seqs};
use crate::parquet::{config, ship};

/// Three days of 24 hourly records; `seq` counts the hours.
fn three_days(options: &str) -> Site {
    let site = Site::with_config(&config(options));
    let record = |seq: u64| {
        json!({"seq": seq, "time": format!("2027-01-0{}T{:02}:00:00Z", seq / 24 + 1, seq % 24), "order": 7000 + seq * 11,
            "service": if seq.is_multiple_of(2) { "auth" } else { "cart" }, "details": {"try": seq % 30},
            "message": if seq == 50 { "Disk (full) \u{1b}[2J\nagain" } else { "fine" }})
    };
    ship(&site, (0..72).map(record));
    site
}

fn search(site: &Site, args: &[&str]) -> Ran {
    site.qctl(&[&["search", "--json"], args].concat()).exits(0)
}

#[test]
fn rows_are_found_by_time_expression_and_text() {
    let site = three_days("path: lake");
    let found = |args: &[&str]| seqs(&search(&site, args).records());
    assert_eq!(found(&["--since", "2027-01-01T23:00:00Z", "--until", "2027-01-02T01:00:00Z"]), [23, 24]);
    assert_eq!(found(&["--where", "$details.try = 5 && $service != auth && $dt = 2027-01-0[12]"]), [5, 35]);
    assert_eq!(found(&["Disk (full)"]), [50]);
    assert_eq!(found(&["-i", "DISK"]), [50]);
    assert_eq!(found(&["7770"]), [70]);
    assert_eq!(found(&["-n", "2", "cart"]), [1, 3]);
    assert!(found(&["in.log"]).is_empty());

    let line = r#"2027-01-03T02:00:00.000000Z seq=50 time=2027-01-03T02:00:00Z order=7550 service=auth details={"try":20} message="Disk (full) \u{1b}[2J\nagain" dt=2027-01-03"#;
    assert_eq!(site.qctl(&["search", "Disk"]).exits(0).stdout.trim_end(), line);
    site.qctl(&["search", "--where", "$a = ("]).exits(2);
    site.qctl(&["search", "--since", "1h", "--until", "2h"]).exits(2);
}

#[test]
fn files_that_cannot_match_are_not_read() {
    let site = three_days("path: lake, partition: {fields: [service]}");
    search(&site, &["--where", "$seq >= 70"]).says("rows found: 2; files read: 2, skipped: 4");
    search(&site, &["--where", "$nowhere"]).says("files read: 0, skipped: 6");

    // What is ruled out by its path is not even opened.
    let files = site.files("lake", ".parquet");
    for (_, file) in files.iter().enumerate().filter(|(index, _)| *index != 2) {
        std::fs::write(file, "damaged").unwrap();
    }
    let hours = ["--since", "2027-01-02T03:00:00Z", "--until", "2027-01-02T05:00:00Z", "--where", "$service == auth"];
    assert_eq!(seqs(&search(&site, &hours).records()), [28]);

    let all = site.qctl(&["search", "--json"]).exits(1).says("5 of the files could not be searched");
    assert_eq!(all.records().len(), 12);
}

#[test]
fn a_changed_zone_hides_no_rows() {
    let site = three_days("path: lake");
    site.config(&config("path: lake, partition: {timezone: '+10:00'}"));
    assert!(ship(&site, [json!({"seq": 99, "time": "2027-01-01T20:30:00Z"})]).contains("partitioned in another way"));
    let found = search(&site, &["--since", "2027-01-01T20:00:00Z", "--until", "2027-01-01T21:00:00Z"]);
    assert_eq!(seqs(&found.records()), [20, 99]);
}

#[test]
fn a_search_needs_no_config() {
    let site = Site::new();
    site.write("in.log", numbered_lines(0..20));
    site.shipq(&["run", "--from", "in.log", "--to", "lake", "--parse", "json", "--once"]).exits(0);
    for place in [&[][..], &["--path", "lake"]] {
        let ran = Ran::from(site.command(QCTL).args(["search", "--json", "line 19"]).args(place).output().unwrap());
        assert_eq!(seqs(&ran.exits(0).records()), [19]);
    }
}

#[test]
fn text_is_found_however_nested_json_spells_it() {
    let site = Site::with_config(&config("path: lake"));
    site.write("in.log", concat!(r#"{"seq":0,"user":{"name":"Zo\u00eb","home":"C:\\tmp"}}"#, "\n"));
    ship(&site, [json!({"seq": 1, "user": r"not JSON: Zo\u00eb"})]);
    for args in [&["Zoë"][..], &["-i", "ZOË"], &[r"C:\tmp"]] {
        assert_eq!(seqs(&search(&site, args).records()), [0], "{args:?}");
    }
}

#[test]
fn a_row_that_a_pattern_gives_up_on_is_not_left_out_silently() {
    let site = Site::with_config(&config("path: lake"));
    ship(&site, [json!({"seq": 0, "text": "aaa"}), json!({"seq": 1, "text": "a".repeat(60) + "!"})]);
    let ran = site.qctl(&["search", "--json", "--where", r#"$text = "^(?=a)(a|aa)+$""#]);
    assert_eq!(seqs(&ran.exits(1).says("1 of the rows").records()), [0]);
}

#[test]
#[ignore = "needs readers"]
fn another_writers_structs_lists_and_maps_are_searched_as_json() {
    let site = Site::with_config(&config("path: lake"));
    let script = "
import pyarrow as pa, pyarrow.parquet as pq
pq.write_table(pa.table({'seq': [0, 1], 'geo': [{'city': 'Oslo', 'at': [1.5, None]}, None], 'tags': [[], ['a\"b']],
    'labels': pa.array([[('app', 'web')], []], pa.map_(pa.string(), pa.string()))}), sys.argv[1])
emit(0)";
    python(script, &[site.write("lake/theirs.parquet", "").to_str().unwrap()]);
    let first = json!({"seq": 0, "geo": {"city": "Oslo", "at": [1.5, null]}, "tags": [], "labels": {"app": "web"}});
    assert_eq!(search(&site, &["--where", "$geo.city == Oslo && $labels.app == web"]).records(), [first]);
    assert_eq!(search(&site, &["a\"b"]).records(), [json!({"seq": 1, "tags": ["a\"b"], "labels": {}})]);
}
