//! The `parquet` destination, read back by DuckDB and pyarrow.

use std::fmt::Write;

use serde_json::{Value, json};

use crate::harness::bucket::Bucket;
use crate::harness::readers::{duckdb, parquet_files, python};
use crate::harness::{Site, assert_each_once, numbered_lines, seqs};

/// JSON lines from `in.log` to the destination `lake`, which has these options.
pub fn config(options: &str) -> String {
    format!(
        "data_dir: data
tasks:
  app:
    sources: {{files: {{type: file, paths: [in.log], poll_interval: 20ms}}}}
    processors: [{{type: json}}, {{type: time, field: time, when: $time}}]
    destinations:
      lake: {{type: parquet, {options}}}
"
    )
}

pub fn ship(site: &Site, records: impl IntoIterator<Item = Value>) -> String {
    site.append("in.log", records.into_iter().map(|record| format!("{record}\n")).collect::<String>());
    site.once().stderr
}

fn select(site: &Site, columns: &str) -> Vec<Value> {
    duckdb(&format!("SELECT {columns} FROM {} ORDER BY seq", parquet_files(&site.path("lake"))))
}

fn stored(site: &Site) -> Vec<Value> {
    site.qctl(&["search", "--json"]).exits(0).records()
}

/// The folder of each file, below the table's.
fn partitions(site: &Site) -> Vec<String> {
    let files = site.files("lake", ".parquet");
    files
        .iter()
        .map(|file| file.parent().unwrap().strip_prefix(site.path("lake")).unwrap().display().to_string())
        .collect()
}

fn day(number: u64) -> String {
    jiff::Timestamp::from_second(1_600_000_000 + number as i64 * 86_400).unwrap().to_string()
}

#[test]
#[ignore = "needs readers"]
fn readers_see_every_type_in_a_folder_whose_schema_grew() {
    let columns = r#"{i: {type: int}, f: {type: float}, d: {type: "decimal(10,2)"}, big: {type: "decimal(38,9)"},
        day: {type: date}, at: {type: timestamp}, region: {from: o.region}}"#;
    let site = Site::with_config(&config(&format!("path: lake, columns: {columns}")));
    let first = json!({"seq": 0, "time": "2027-01-01T10:00:00Z", "i": "7", "f": 0.5, "d": 1.25, "big": "-0.000000001",
        "day": "2027-02-03", "at": 1_798_761_600_250u64, "o": {"region": "eu"}, "b": true, "x": 1.5, "s": "é"});
    ship(&site, [first]);
    let log = ship(&site, [json!({"seq": 1, "time": "2027-01-02T10:00:00Z", "b": [1], "x": 2, "late": "new"})]);
    assert!(log.contains("`b` has a value that doesn't fit its column (bool)"), "{log}");

    let rows =
        select(&site, "i, f, d, big::TEXT big, day, epoch_ms(\"at\") \"at\", region, o, b, x, s, late, dt, _rescued");
    let expected = json!({"i": 7, "f": 0.5, "d": "1.25", "big": "-0.000000001", "day": "2027-02-03",
        "at": 1_798_761_600_250u64, "region": "eu", "o": r#"{"region":"eu"}"#, "b": true, "x": 1.5, "s": "é",
        "late": null, "dt": "2027-01-01", "_rescued": null});
    assert_eq!(rows[0], expected);
    assert_eq!(
        [&rows[1]["late"], &rows[1]["x"], &rows[1]["_rescued"]],
        [&json!("new"), &json!(2.0), &json!(r#"{"b":[1]}"#)]
    );

    let script = "
import pyarrow as pa, pyarrow.dataset as ds, pyarrow.parquet as pq
assert pq.read_table(sys.argv[1]).num_rows == 2
folder = ds.dataset(sys.argv[1], partitioning='hive')
schema = pa.unify_schemas([folder.schema] + [file.physical_schema for file in folder.get_fragments()])
table = ds.dataset(sys.argv[1], schema, partitioning='hive').to_table()
emit([{name: str(schema.field(name).type) for name in ['_time', 'seq', 'i', 'f', 'd', 'day', 'b', 'x']}, table['late'].to_pylist()])";
    let types = json!({"_time": "timestamp[us, tz=UTC]", "seq": "int64", "i": "int32", "f": "float",
        "d": "decimal128(10, 2)", "day": "date32[day]", "b": "bool", "x": "double"});
    assert_eq!(python(script, &[site.path("lake").to_str().unwrap()]), json!([types, [null, "new"]]));
}

#[test]
#[ignore = "needs readers"]
fn alternating_shapes_and_a_late_key_make_one_file() {
    let site = Site::with_config(&config("path: lake, partition: {by: none}"));
    let padding = "x".repeat(200);
    let record = |seq: u64| match seq {
        19_999 => json!({"seq": seq, "ms": 0.5, "late": true}),
        _ if seq.is_multiple_of(2) => json!({"seq": seq, "v": seq, "ms": 1, "a": padding}),
        _ => json!({"seq": seq, "v": [seq], "b": padding}),
    };
    ship(&site, (0..20_000).map(record));
    assert_eq!(partitions(&site), [""]);
    let sums = "count(DISTINCT seq) n, count(v) v, count(_rescued) rescued, sum(ms) ms, count(late) late, count(b) b";
    let found = duckdb(&format!("SELECT {sums} FROM {}", parquet_files(&site.path("lake"))));
    assert_eq!(found, [json!({"n": 20_000, "v": 10_000, "rescued": 9999, "ms": 10_000.5, "late": 1, "b": 9999})]);
}

#[test]
#[ignore = "needs readers"]
fn a_hostile_partition_value_stays_in_its_folder_and_is_not_lost() {
    let site = Site::with_config(&config("path: lake, partition: {fields: [service, _host]}"));
    let long = "é".repeat(200);
    let values = [
        "auth",
        "../../../escaped",
        "/",
        "..",
        "a=b/c\\d%2F?*",
        "NULL",
        " \n\t支付",
        "",
        "__HIVE_DEFAULT_PARTITION__",
        &long,
    ];
    ship(&site, values.iter().zip(0..).map(|(service, seq)| json!({"seq": seq, "service": service, "dt": "mine"})));
    assert_eq!(site.files("", ".parquet"), site.files("lake", ".parquet"));
    assert!(partitions(&site).iter().all(|folder| folder.split('/').count() == 3));

    let script = "
import pyarrow.dataset as ds
emit(ds.dataset(sys.argv[1], partitioning='hive').to_table(['seq', 'service', '_rescued', '_parsed_dt']).sort_by('seq').to_pylist())";
    let by_pyarrow = python(script, &[site.path("lake").to_str().unwrap()]);
    assert_eq!(by_pyarrow, json!(select(&site, "seq, service, _rescued, _parsed_dt")));
    for (seq, value) in values.iter().enumerate() {
        let (service, rescued) =
            if seq < 7 { (Some(value), None) } else { (None, Some(json!({"service": value}).to_string())) };
        assert_eq!(by_pyarrow[seq], json!({"seq": seq, "service": service, "_rescued": rescued, "_parsed_dt": "mine"}));
    }
}

#[test]
fn an_absurd_record_affects_only_itself() {
    let site = Site::with_config(&config("path: lake, columns: {at: {type: timestamp}}"));
    let deep = format!("{{\"seq\":9,\"deep\":{}{}}}\n", "[".repeat(10_000), "]".repeat(10_000));
    site.write("in.log", &deep);
    let times = ["+300000-01-01T00:00:00Z", "0001-01-01T00:00:00Z", "9999-12-28T00:00:00Z", "2027-01-01T00:00:00Z"];
    ship(&site, times.iter().zip(0..).map(|(time, seq)| json!({"seq": seq, "time": time, "at": time})));
    let rows = stored(&site);
    let row = |seq: u64| rows.iter().find(|row| row["seq"] == seq).unwrap();
    assert_eq!(
        (rows.len(), &row(0)["_rescued"], &row(0)["_time"]),
        (5, &json!({"at": times[0]}), &row(0)["_received"])
    );
    assert_eq!([&row(1)["dt"], &row(2)["dt"], &row(3)["dt"]], ["0001-01-01", "9999-12-28", "2027-01-01"]);
    assert!(rows.iter().any(|row| row["_raw"] == deep.trim_end()));
}

#[test]
fn late_events_round_midnight_go_by_the_zone_to_one_file_a_day() {
    let site =
        Site::with_config(&config("path: lake, partition: {format: '%Y%m%d', timezone: Asia/Tokyo, column: day}"));
    let time = |seq: u64| if seq.is_multiple_of(3) { "2027-01-01T14:59:59.999999Z" } else { "2027-01-01T15:00:00Z" };
    ship(&site, (0..300).map(|seq| json!({"seq": seq, "time": time(seq)})));
    assert_eq!(partitions(&site), ["day=20270101", "day=20270102"]);
    let rows = stored(&site);
    assert_eq!(seqs(&rows[..100]), (0..300).step_by(3).collect::<Vec<_>>());
    assert_each_once(seqs(&rows), 0..300);
}

#[test]
fn types_hold_across_hosts_and_a_lost_schema_file() {
    let first = Site::with_config(&config("path: lake"));
    ship(&first, [json!({"seq": 0, "n": 1, "Level": "a"})]);
    let second = Site::with_config(&config(&format!("path: {}", first.path("lake").display())));
    ship(&second, [json!({"seq": 1, "n": "2", "level": 3})]);
    std::fs::remove_file(first.path("lake/_schema.json")).unwrap();
    let junk = first.write("lake/junk.parquet", "not Parquet");
    ship(&first, [json!({"seq": 2, "n": "three", "LEVEL": true})]);
    std::fs::remove_file(junk).unwrap();
    let values: Vec<_> = stored(&first).iter().map(|row| json!([row["n"], row["Level"], row["_rescued"]])).collect();
    assert_eq!(values, [json!([1, "a", null]), json!([2, "3", null]), json!([null, "true", {"n": "three"}])]);
}

#[test]
fn a_wiped_data_folder_overwrites_nothing() {
    let site = Site::with_config(&config("path: lake"));
    for round in 0..2 {
        site.write("in.log", numbered_lines(round * 10..round * 10 + 10));
        site.once();
        assert_each_once(seqs(&stored(&site)), 0..round * 10 + 10);
        std::fs::remove_dir_all(site.path("data")).unwrap();
    }
}

#[test]
fn mismatches_and_unparsed_lines_with_hidden_fields_become_dead_letters() {
    let options = "path: lake, on_mismatch: dead_letter, columns: {n: {type: long}, password: {enabled: false}}";
    let site = Site::with_config(&config(options));
    site.write("in.log", "{\"seq\":9,\"password\":\"hunter2\"\n");
    ship(&site, [json!({"seq": 0, "n": 1, "password": "hunter2"}), json!({"seq": 1, "n": "x"})]);
    let rows = stored(&site);
    assert_eq!(seqs(&rows), [0]);
    assert!(!rows[0].to_string().contains("hunter2"));
    assert_eq!(site.destination("lake")["dead_letters"], 2);
    site.qctl(&["dlq", "list"]).exits(0).says("`n` has a value that doesn't fit its column (long)");
}

#[test]
fn a_disabled_field_is_not_in_a_kept_original() {
    let options = "path: lake, columns: {password: {enabled: false}}";
    let site = Site::with_config(&config(options).replace("{type: json}", "{type: json, keep_original: true}"));
    ship(&site, [json!({"Password": "hunter2"})]);
    assert_eq!(stored(&site)[0]["_raw"], r#"{"Password":"***"}"#);
}

#[test]
fn a_failed_logs_table_shows_dropped_fields_only_if_asked_to() {
    let tables = "path: lake}
      failed: {type: parquet, path: failed, input: dead_letters}
      open: {type: parquet, path: open, input: dead_letters, unmasked: true";
    let site =
        Site::with_config(&config(tables).replace("{type: json}", "{type: json}, {type: drop_fields, fields: pw}"));
    site.write("in.log", "{\"pw\":\"hunter2\",\n");
    site.once();
    let raw = |table| site.qctl(&["search", "--json", "-d", table]).exits(0).json()["raw"].take();
    assert_eq!([raw("failed"), raw("open")], [r#"{"pw":"***","#, r#"{"pw":"hunter2","#]);
}

#[test]
fn retention_deletes_old_partitions_and_nothing_else() {
    let site = Site::with_config(&config("path: lake"));
    let now = jiff::Timestamp::now();
    let days_ago = |days: i64| (now - jiff::SignedDuration::from_hours(24 * days)).to_string();
    ship(&site, [40, 35, 29, 0].iter().zip(0..).map(|(days, seq)| json!({"seq": seq, "time": days_ago(*days)})));
    let old = partitions(&site);
    let kept = [site.write(&format!("lake/{}/notes.txt", old[1]), "mine"), site.write("lake/2001-01-01/x.txt", "mine")];

    site.config(&config("path: lake, retention: 30d"));
    site.once();
    assert_eq!(seqs(&stored(&site)), [2, 3]);
    assert!(!site.path("lake").join(&old[0]).exists() && kept.iter().all(|file| file.exists()));

    site.config(&config("path: lake, retention: 30d, partition: {format: '%H'}"));
    site.shipq(&["check", "-c", "shipq.yaml"]).exits(2).says("`retention` needs partitions by time");
}

#[test]
fn kills_while_the_schema_grows_lose_and_double_nothing() {
    let site = Site::with_config(&config("path: lake, batch: {interval: 30ms}"));
    let mut random = fastrand::Rng::with_seed(1);
    let record = |seq: u64| json!({"seq": seq, "time": day(seq % 3), format!("key{}", seq / 100): seq});
    for round in 0..8 {
        let daemon = site.start();
        site.append(
            "in.log",
            (round * 200..round * 200 + 200).map(|seq| format!("{}\n", record(seq))).collect::<String>(),
        );
        std::thread::sleep(std::time::Duration::from_millis(random.u64(..400)));
        daemon.kill();
    }
    site.once();
    let rows = stored(&site);
    assert_each_once(seqs(&rows), 0..1600);
    assert!(rows.iter().all(|row| row[format!("key{}", row["seq"].as_u64().unwrap() / 100)] == row["seq"]));
}

#[test]
#[ignore = "needs minio, readers"]
fn hosts_that_race_on_s3_agree_on_types() {
    let bucket = Bucket::new();
    let options = format!("path: '{}', s3: {{endpoint: '{}', path_style: true}}", bucket.url("lake"), bucket.endpoint);
    let hosts = [0, 1, 2]
        .map(|_| Site::with_config(&config(&format!("{options}, partition: {{fields: [who]}}"))).env(bucket.env()));
    std::thread::scope(|scope| {
        for ((site, value), seq) in hosts.iter().zip([json!(1), json!("2"), json!(3)]).zip(0..) {
            let record = json!({"seq": seq, "time": day(0), "who": "a b/c", "shared": value, format!("own{seq}"): seq});
            scope.spawn(move || ship(site, [record]));
        }
    });
    let site = &hosts[0];
    bucket.download(&site.path(""));
    let files = site.path("lake/**/*.parquet");
    let types =
        duckdb(&format!("SELECT DISTINCT type FROM parquet_schema('{}') WHERE name = 'shared'", files.display()));
    assert_eq!(types.len(), 1);
    let row = |n: u64| json!({"shared": n + 1, "own": n, "who": "a b/c"});
    assert_eq!(select(site, "shared::INT shared, coalesce(own0, own1, own2) own, who"), [row(0), row(1), row(2)]);
    let found = site.qctl(&["search", "--json", "--since", &day(0), "--where", "$shared > 1"]).exits(0).records();
    assert_each_once(seqs(&found), 1..3);
}

#[test]
#[ignore = "needs readers"]
fn readers_see_sparse_and_repeating_text_in_every_compression() {
    let record = |seq: u64| json!({"seq": seq, "often": (seq / 3).to_string(), "rare": (seq < 50).then(|| (seq % 2).to_string())});
    let site = Site::new();
    for (compression, numbers) in [("zstd", 0..25_000), ("snappy", 0..99), ("gzip", 0..99), ("none", 0..99)] {
        site.config(&config(&format!("path: lake, partition: {{by: none}}, compression: {compression}")));
        ship(&site, numbers.map(record));
    }
    let right = "often = (seq // 3)::TEXT AND rare IS NOT DISTINCT FROM CASE WHEN seq < 50 THEN (seq % 2)::TEXT END";
    let found = duckdb(&format!("SELECT count(*) n FROM {} WHERE {right}", parquet_files(&site.path("lake"))));
    let script = "
import pyarrow.parquet as pq
rows = pq.read_table(sys.argv[1], columns=['seq', 'often', 'rare']).to_pylist()
emit(sum(r['often'] == str(r['seq'] // 3) and r['rare'] == (str(r['seq'] % 2) if r['seq'] < 50 else None) for r in rows))";
    assert_eq!([&found[0]["n"], &python(script, &[site.path("lake").to_str().unwrap()])], [25_297, 25_297]);
}

/// Ships `rounds` records for each of `days` days, with the days interleaved. Returns the daemon's peak memory in MB.
fn backfill(days: u64, rounds: u64) -> u64 {
    let site = Site::with_config(&config("path: lake"));
    let (mut lines, padding) = (String::new(), "x".repeat(250));
    for seq in 0..days * rounds {
        writeln!(lines, r#"{{"seq":{seq},"time":"{}","message":"{padding}"}}"#, day(seq * 7 % days)).unwrap();
    }
    site.write("in.log", lines);
    let daemon = site.start();
    crate::harness::eventually("all is queued", || site.destination("lake")["lag_records"] == days * rounds);
    site.qctl(&["flush"]).exits(0);
    let status = std::fs::read_to_string(format!("/proc/{}/status", daemon.pid())).unwrap();
    let peak_kb: u64 = status.split_once("VmHWM:").unwrap().1.split_whitespace().next().unwrap().parse().unwrap();

    let mut folders = partitions(&site);
    assert_eq!(folders.len() as u64, days);
    folders.dedup();
    assert_eq!(folders.len() as u64, days);
    let checks = "count(*) n, count(DISTINCT seq) seqs, count(*) FILTER (dt != _time::DATE) strays";
    let found = duckdb(&format!("SELECT {checks} FROM {}", parquet_files(&site.path("lake"))));
    assert_eq!(found, [json!({"n": days * rounds, "seqs": days * rounds, "strays": 0})]);
    peak_kb / 1000
}

#[test]
#[ignore = "needs readers"]
fn a_backfill_writes_one_file_a_partition() {
    backfill(100, 20);
}

mod slow {
    #[test]
    #[ignore = "needs readers"]
    fn a_backfill_over_2000_days_stays_under_300_mb() {
        let peak_mb = super::backfill(2000, 300);
        assert!(peak_mb < 300, "{peak_mb} MB");
    }
}
