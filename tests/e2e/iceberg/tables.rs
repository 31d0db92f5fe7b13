//! Tables that shipq creates.

use serde_json::{Value, json};

use super::lake::{Lake, lines};
use crate::harness::bucket::Bucket;
use crate::harness::{QCTL, Ran, Site, assert_each_once, numbered_lines, readers, seqs};

#[test]
#[ignore = "needs readers"]
fn columns_are_added_as_keys_appear_with_statistics_that_prune() {
    let lake = Lake::embedded();
    let site = lake.site("columns: {price: {type: 'decimal(9,2)'}, day: {type: date}}");
    let long = "z".repeat(100);
    site.write(
        "app.log",
        format!(
            "{}\n{}\n",
            json!({"time": "2027-01-01T23:59:59.999999Z", "seq": 0, "price": -12.5, "day": "2027-03-04", "text": long}),
            json!({"time": "2027-01-02T00:00:00Z", "seq": 1, "price": 7, "ratio": 0.5, "text": "a"}),
        ),
    );
    site.once();
    let late =
        json!({"time": "1969-12-31T12:00:00Z", "seq": 2, "ratio": [1], "ok": true, "a.b c": "x", "_time_day": 3});
    site.append("app.log", format!("{late}\n"));
    site.once();

    let found = lake.python(
        "filters = ['seq = 1', 'price < 0', \"text >= 'zzzzzzzzzzzzzzzzzzzz' and seq < 2\", \"_time < '2027-01-02T00:00:00+00:00'\"]
emit({'rows': rows(), 'spec': str(table().spec().fields[0].transform), 'audit': audit(),
      'types': {f.name: str(f.field_type) for f in table().schema().fields},
      'planned': [[local(f.file_path).parent.name[10:] for f in data_files(f)] for f in filters]})",
    );
    assert_eq!(found["spec"], "day");
    assert_eq!(found["audit"], json!({"missing": [], "unused": []}));
    let types = ["_time", "seq", "price", "day", "ratio", "ok"].map(|name| found["types"][name].as_str().unwrap());
    assert_eq!(types, ["timestamptz", "long", "decimal(9, 2)", "date", "double", "boolean"]);
    let [first, second, third] = &found["rows"].as_array().unwrap()[..] else { panic!("{found}") };
    assert_eq!(
        [&first["_time"], &first["price"], &first["day"]],
        ["2027-01-01T23:59:59.999999+00:00", "-12.50", "2027-03-04"]
    );
    assert_eq!(
        [&second["ratio"], &second["ok"], &third["ok"], &third["a.b c"]],
        [&json!(0.5), &Value::Null, &json!(true), &json!("x")]
    );
    let rescued: Value = serde_json::from_str(third["_rescued"].as_str().unwrap()).unwrap();
    assert_eq!(rescued, json!({"ratio": [1], "_time_day": 3}));
    // A file with no values in a column has no bounds for it, so only `seq` and `_time` can rule the third out.
    assert_eq!(found["planned"][0], json!(["2027-01-02"]));
    assert!(!found["planned"][1].as_array().unwrap().contains(&json!("2027-01-02")), "{found}");
    assert_eq!(found["planned"][2], json!(["2027-01-01"]));
    assert_eq!(found["planned"][3], json!(["1969-12-31", "2027-01-01"]));
}

#[test]
#[ignore = "needs readers"]
fn any_text_can_be_a_partition_value_and_a_huge_one_is_rescued() {
    let lake = Lake::embedded();
    let site = lake.site("partition: {by: none, fields: [app-name]}");
    let names = [json!("../../a b/%2F#?"), json!("日本"), json!(""), Value::Null, json!("x".repeat(2000))];
    let lines = names.iter().zip(0..).map(|(name, seq)| format!("{}\n", json!({"seq": seq, "app-name": name})));
    site.write("app.log", lines.collect::<String>());
    site.once();
    let found = lake.python("emit([rows(), rows('\"app-name\" = \\'日本\\''), len(data_files()), audit()])");
    for (row, name) in found[0].as_array().unwrap().iter().zip(&names[..4]) {
        assert_eq!(&row["app-name"], name);
    }
    assert_eq!(found[0][4]["_rescued"], json!({"app-name": names[4]}).to_string());
    assert_eq!(seqs(found[1].as_array().unwrap()), [1]);
    assert_eq!([&found[2], &found[3]], [&json!(4), &json!({"missing": [], "unused": []})]);
}

#[test]
fn nothing_is_committed_for_a_batch_without_rows() {
    let lake = Lake::embedded();
    let site = lake.site("when: '$seq < 5'");
    site.write("app.log", numbered_lines(0..5));
    site.once();
    let before = lake.metadata_file();
    site.append("app.log", numbered_lines(5..10));
    site.once();
    site.once();
    assert_eq!(lake.metadata_file(), before);

    site.append("app.log", numbered_lines(0..1));
    assert!(!site.once().stderr.contains("cloned"));
    assert_eq!(lake.metadata()["snapshots"].as_array().unwrap().len(), 2);
}

#[test]
fn checking_the_connection_creates_nothing() {
    let lake = Lake::embedded();
    lake.site("").shipq(&["check", "-c", "shipq.yaml", "--connect"]).exits(0);
    assert_eq!(std::fs::read_dir(lake.warehouse()).unwrap().count(), 0);
}

#[test]
#[ignore = "needs minio, readers"]
fn a_table_on_s3_is_written_compacted_and_searched() {
    let (lake, bucket) = (Lake::embedded(), Bucket::new());
    let database = lake.warehouse().join("catalog.db");
    let catalog =
        format!("{{type: embedded, warehouse: '{}', database: '{}'}}", bucket.url("lake"), database.display());
    let options = format!(
        "s3: {{endpoint: '{}'}}, batch: {{size: 1}}, snapshots: {{keep: 1}}, partition: {{timezone: Asia/Tokyo, fields: [level]}}",
        bucket.endpoint
    );
    let site = Site::with_config(&lake.config(&catalog, &options)).env(bucket.env());
    site.write("app.log", numbered_lines(0..9));
    site.once();

    let script = "
from pyiceberg.catalog.sql import SqlCatalog
s3 = dict(zip(['s3.endpoint', 's3.access-key-id', 's3.secret-access-key'], sys.argv[2:]), **{'s3.region': 'us-east-1'})
table = SqlCatalog('shipq', uri='sqlite:///' + sys.argv[1], **s3).load_table('db.logs')
emit(table.scan(\"dt = '2027-01-01' and level = 'INFO'\").to_arrow().to_pylist())";
    let [(_, key), (_, secret), ..] = bucket.env();
    let rows = readers::python(script, &[database.to_str().unwrap(), &bucket.endpoint, key, secret]);
    assert_each_once(seqs(rows.as_array().unwrap()), 0..9);
    let data: Vec<_> = bucket.keys().into_iter().filter(|key| key.ends_with(".parquet")).collect();
    assert!(data.len() == 2 && data[0].starts_with("lake/db/logs/data/dt=2027-01-01/level=INFO/"), "{data:?}");
    assert_each_once(seqs(&site.qctl(&["search", "--json"]).exits(0).records()), 0..9);
}

#[test]
fn the_data_folder_leads_a_search_to_the_table_and_its_path_does_not() {
    let lake = Lake::embedded();
    let site = lake.site("");
    site.write("app.log", numbered_lines(0..5));
    site.once();
    let search =
        |place: [&str; 2]| Ran::from(site.command(QCTL).args(["search", "--json"]).args(place).output().unwrap());
    assert_each_once(seqs(&search(["--data-dir", "data"]).exits(0).records()), 0..5);
    search(["--path", lake.warehouse().to_str().unwrap()]).exits(1).says("holds an Iceberg table");
}

#[test]
fn a_table_that_is_ahead_of_the_clock_takes_columns_and_stays_readable() {
    let lake = Lake::embedded();
    let site = lake.site("snapshots: {keep: 1}");
    for round in 0..3 {
        site.append("app.log", lines(round..round + 1, |seq| format!("key{seq}")));
        site.once();
        let mut metadata = lake.metadata();
        assert_eq!(metadata["snapshots"].as_array().unwrap().len(), 1);
        metadata["last-updated-ms"] = json!(metadata["last-updated-ms"].as_i64().unwrap() + 3_600_000);
        std::fs::write(lake.metadata_file(), metadata.to_string()).unwrap();
    }
    assert_each_once(seqs(&site.qctl(&["search", "--json"]).exits(0).records()), 0..3);
}

#[test]
fn a_table_that_is_partitioned_by_dt_gets_it_from_the_record_the_config_or_the_time() {
    let lake = Lake::embedded();
    let site = Site::new();
    for (seq, (options, more)) in [
        ("partition: {timezone: Asia/Tokyo}", ""),
        ("", ""),
        ("", r#","dt":"own""#),
        ("columns: {dt: {from: day}}", r#","day":"mapped""#),
    ]
    .into_iter()
    .enumerate()
    {
        site.config(&lake.config(&lake.catalog(), options));
        site.append("app.log", format!("{{\"seq\":{seq},\"time\":\"2027-01-01T20:00:00Z\"{more}}}\n"));
        site.once();
    }
    let days = Vec::from_iter(site.qctl(&["search", "--json"]).exits(0).records().iter().map(|row| row["dt"].clone()));
    assert_eq!(days, ["2027-01-02", "2027-01-01", "own", "mapped"]);
}

#[test]
fn a_search_for_one_hour_opens_only_that_days_files() {
    let lake = Lake::embedded();
    let site = lake.site("batch: {size: 8KiB}");
    let line = |hour| format!("{{\"time\":\"2026-11-{:02}T{:02}:30:00Z\",\"seq\":{hour}}}\n", 1 + hour / 24, hour % 24);
    site.write("app.log", (0..30 * 24).map(line).collect::<String>());
    site.once();
    // A search that opened any of these would fail.
    let files = site.files(lake.warehouse(), ".parquet");
    let others: Vec<_> = files.iter().filter(|file| !file.to_str().unwrap().contains("=2026-11-11/")).collect();
    assert!(others.len() >= 29);
    others.into_iter().for_each(|file| std::fs::remove_file(file).unwrap());

    let hour = ["search", "--json", "--since", "2026-11-11T05:00:00Z", "--until", "2026-11-11T06:00:00Z"];
    assert_eq!(seqs(&site.qctl(&hour).exits(0).records()), [10 * 24 + 5]);
    assert_eq!(seqs(&site.qctl(&["search", "--json", "--where", "$seq = 250"]).exits(0).records()), [250]);
    site.qctl(&["search"]).exits(1).says("cannot search");
}

#[test]
#[ignore = "needs readers"]
fn the_failed_logs_example_fills_a_new_table_and_an_existing_one() {
    let example = include_str!("../../../config/failed-logs.yaml");
    let lake = Lake::embedded();
    let site = Site::with_config(example).env([("LAKE", lake.warehouse().to_str().unwrap()), ("LOGS", "app.log")]);
    lake.python(
        "catalog.create_namespace('ops')
text = pa.field('line', pa.string(), nullable=False)
catalog.create_table('ops.ingest_errors', pa.schema([text, ('why', pa.string()), ('failed_at', pa.timestamp('us', 'UTC'))]))
emit(None)",
    );
    let wrong_type = r#"{"time":"2027-01-01T00:00:00Z","status":"teapot"}"#;
    site.write("app.log", format!("{}not json\n{wrong_type}\n", lines(0..3, |_| "key".into())));
    site.once();

    let tables = lake.python(
        "emit([catalog.load_table(n).scan().to_arrow().to_pylist() for n in ['logs.app', 'logs.failed', 'ops.ingest_errors']])",
    );
    assert_each_once(seqs(tables[0].as_array().unwrap()), 0..3);
    for (rows, raw, reason) in [(&tables[1], "raw", "reason"), (&tables[2], "line", "why")] {
        let [first, second] = &rows.as_array().unwrap()[..] else { panic!("{rows}") };
        assert_eq!([&first[raw], &second[raw]], ["not json", wrong_type]);
        assert!(second[reason].as_str().unwrap().contains("status"), "{second}");
    }
    assert_eq!(tables[1][0]["destination"], "lake");
    assert_eq!(tables[2][0].as_object().unwrap().len(), 3);
    assert!(tables[2][0]["failed_at"].is_string());
}

#[test]
fn many_long_partition_fields_still_make_a_short_enough_path() {
    let (lake, names) = (Lake::embedded(), (0..8).map(|n| format!("f{n:063}")).collect::<Vec<_>>());
    let site = lake.site(&format!("partition: {{by: none, fields: {names:?}}}"));
    let record: serde_json::Value = names.iter().map(|name| (name.clone(), name.clone())).collect();
    site.write("app.log", format!("{record}\n"));
    site.once();
    assert_eq!(site.files(lake.warehouse(), ".parquet").len(), 1);
}
