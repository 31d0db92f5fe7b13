//! Compaction, expiry and retention.

use std::fs::File;
use std::time::{Duration, SystemTime};

use serde_json::json;

use super::lake::{LINE_BY_LINE, Lake, assert_right_columns, lines};
use crate::harness::{assert_each_once, eventually, numbered_lines, seqs};

#[test]
#[ignore = "needs readers"]
fn many_commits_leave_a_small_table_and_no_unused_file() {
    let lake = Lake::embedded();
    let site = lake.site(&format!("{LINE_BY_LINE}, snapshots: {{keep: 5}}"));
    let key = |seq| format!("key{seq}");
    site.write("app.log", lines(0..3, key));
    site.once();
    lake.python(
        "table().manage_snapshots().create_tag(table().current_snapshot().snapshot_id, 'v1').commit(); emit(0)",
    );
    site.append("app.log", lines(3..40, key));
    site.once();

    let found = lake.python(
        "t = table()
emit({'rows': rows(), 'audit': audit(), 'tagged': t.scan(snapshot_id=t.snapshot_by_name('v1').snapshot_id).count(),
      'total': t.current_snapshot().summary['total-records'], 'schemas': len(t.schemas()),
      'counts': [len(data_files()), len(t.current_snapshot().manifests(t.io)), len(t.snapshots())]})",
    );
    assert_each_once(seqs(found["rows"].as_array().unwrap()), 0..40);
    assert_right_columns(found["rows"].as_array().unwrap(), key);
    assert_eq!(found["audit"], json!({"missing": [], "unused": []}));
    assert_eq!([&found["tagged"], &found["total"]], [&json!(3), &json!("40")]);
    assert!(found["counts"].as_array().unwrap().iter().all(|count| count.as_u64() < Some(8)), "{}", found["counts"]);
    assert!(found["schemas"].as_u64() < Some(30));
}

#[test]
fn maintenance_can_be_turned_off() {
    let lake = Lake::embedded();
    let site = lake.site(&format!("{LINE_BY_LINE}, snapshots: {{keep: 1}}, maintenance: false"));
    site.write("app.log", numbered_lines(0..10));
    site.once();
    assert_eq!(lake.metadata()["snapshots"].as_array().unwrap().len(), 10);
    assert_eq!(site.files(lake.warehouse(), ".parquet").len(), 10);
}

#[test]
#[ignore = "needs readers"]
fn deleted_rows_stay_deleted_in_search_and_through_compaction() {
    let lake = Lake::embedded();
    let site = lake.site("snapshots: {keep: 1}");
    site.write("app.log", numbered_lines(0..6));
    site.once();
    lake.python(
        "[file] = data_files()
commit_deletes({2147483546: [file.file_path, 'elsewhere'], 2147483545: [1, 2]}, file.partition, by_value=False)
commit_deletes({table().schema().find_field('seq').field_id: [4, 6]}, file.partition, by_value=True)
emit(0)",
    );
    site.config(&lake.config(&lake.catalog(), &format!("{LINE_BY_LINE}, snapshots: {{keep: 1}}")));
    site.append("app.log", numbered_lines(6..22));
    site.once();

    // 6 came after the delete that names it.
    let mut found = seqs(&site.qctl(&["search", "--json"]).exits(0).records());
    found.sort_unstable();
    assert_eq!(found, (0..22).filter(|seq| ![1, 4].contains(seq)).collect::<Vec<_>>());
    assert_eq!(site.files(lake.warehouse(), "-deletes.parquet").len(), 2);
    assert!(site.files(lake.warehouse(), ".parquet").len() < 15, "the later files were not compacted");
    assert_eq!(lake.python("emit(audit())"), json!({"missing": [], "unused": []}));
}

fn line_from(seq: u64, ago: Duration) -> String {
    format!("{}\n", json!({"seq": seq, "time": (jiff::Timestamp::now() - ago).to_string()}))
}

#[test]
fn retention_drops_old_partitions_and_then_their_files() {
    for partition in ["{}", "{format: '%Y%m%d'}"] {
        let lake = Lake::embedded();
        let site = lake.site(&format!("retention: 30d, snapshots: {{keep: 1}}, partition: {partition}"));
        let days = [0, 29, 32, 400].map(|days| Duration::from_secs(days * 86_400));
        site.write("app.log", (0..).zip(days).map(|(seq, ago)| line_from(seq, ago)).collect::<String>());
        site.once();
        assert_each_once(seqs(&site.qctl(&["search", "--json"]).exits(0).records()), 0..2);
        assert_eq!(site.files(lake.warehouse(), ".parquet").len(), 2);
    }
}

#[test]
fn an_idle_daemon_applies_retention_when_it_falls_due() {
    let lake = Lake::embedded();
    let site = lake.site("retention: 2s, partition: {by: none}, batch: {interval: 10ms}");
    let daemon = site.start();
    site.write("app.log", line_from(0, Duration::ZERO));
    eventually("the row is dropped", || daemon.metric("shipq_iceberg_retention_records_total", "") == 1.0);
    assert!(site.qctl(&["search", "--json"]).records().is_empty());
}

#[test]
fn what_a_crash_left_is_deleted_later_unless_the_table_uses_it() {
    let lake = Lake::embedded();
    let site = lake.site(&format!("{LINE_BY_LINE}, snapshots: {{keep: 1}}"));
    site.write("app.log", numbered_lines(0..2));
    site.once();
    let used = site.files(lake.warehouse(), ".parquet");
    let [noted, unknown] = ["noted", "unknown"].map(|name| used[0].with_file_name(name));
    for stray in [&noted, &unknown] {
        std::fs::write(stray, "").unwrap();
    }
    let folder = crate::harness::servers::stdout_of(site.command("find").args(["data", "-name", "litter"]));
    let note =
        format!("{}/{}.0", String::from_utf8(folder).unwrap().trim(), lake.metadata()["table-uuid"].as_str().unwrap());
    let locations = [&noted, &used[0]].map(|path| format!("\"file://{}\"\n", path.display()));
    let note = site.write(&note, locations.concat() + "\"file:///torn");

    site.once();
    assert!(noted.exists(), "its commit may still be in flight");
    File::open(&note).unwrap().set_modified(SystemTime::now() - Duration::from_secs(7200)).unwrap();
    site.once();
    assert_eq!([&noted, &note, &unknown, &used[0]].map(|path| path.exists()), [false, false, true, true]);
}

#[test]
#[ignore = "needs readers"]
fn a_partition_stays_one_when_its_column_is_widened() {
    let lake = Lake::embedded();
    let options = "columns: {shard: {type: int}}, partition: {by: none, fields: [shard]}";
    let site = lake.site(&format!("{LINE_BY_LINE}, {options}"));
    let line = |seq| format!("{}\n", json!({"seq": seq, "shard": 7}));
    site.write("app.log", (0..7).map(line).collect::<String>());
    site.once();
    lake.python(
        "from pyiceberg.types import LongType
table().update_schema().update_column('shard', LongType()).commit()
commit_deletes({table().schema().find_field('seq').field_id: [3]}, Record(7), by_value=True)
emit(0)",
    );
    site.append("app.log", (7..9).map(line).collect::<String>());
    assert!(!site.once().stderr.contains("cannot"));
    assert_eq!(seqs(&site.qctl(&["search", "--json"]).exits(0).records()), [0, 1, 2, 4, 5, 6, 7, 8]);
    let manifests = lake.python("emit(len(table().current_snapshot().manifests(table().io)))");
    assert!(manifests.as_u64() < Some(8), "{manifests}");
}

#[test]
fn a_lapsed_tag_goes_and_an_expired_snapshot_takes_its_statistics_along() {
    let lake = Lake::embedded();
    let site = lake.site("snapshots: {keep: 1}");
    site.write("app.log", numbered_lines(0..1));
    site.once();
    let statistics = site.write(lake.metadata_file().with_file_name("stats.parquet").to_str().unwrap(), "");
    let mut table = lake.metadata();
    let id = table["current-snapshot-id"].clone();
    table["refs"]["brief"] = json!({"snapshot-id": id, "type": "tag", "max-ref-age-ms": 1});
    table["partition-statistics"] =
        json!([{"snapshot-id": id, "statistics-path": statistics, "file-size-in-bytes": 0}]);
    std::fs::write(lake.metadata_file(), table.to_string()).unwrap();
    site.append("app.log", numbered_lines(1..2));
    site.once();
    assert!(lake.metadata()["refs"].get("brief").is_none() && !statistics.exists());
}
