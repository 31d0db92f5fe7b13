//! Tables that someone else created.

use serde_json::{Value, json};

use super::lake::{LINE_BY_LINE, Lake};
use crate::harness::{assert_each_once, numbered_lines, seqs};

const CREATE: &str = "
import datetime
from pyiceberg.partitioning import PartitionField, PartitionSpec
from pyiceberg.schema import Schema
from pyiceberg.transforms import *
from pyiceberg.types import *
schema = Schema(
    NestedField(1, 'geo', StructType(NestedField(9, 'city', StringType()))), NestedField(2, 'gone', StringType()),
    NestedField(3, 'seq', IntegerType(), required=True), NestedField(4, 'time', TimestampType()),
    NestedField(5, 'user', StringType()), NestedField(6, 'shard', LongType()))
spec = PartitionSpec(PartitionField(4, 1000, MonthTransform(), 'month'),
    PartitionField(5, 1001, TruncateTransform(2), 'initials'), PartitionField(6, 1002, BucketTransform(64), 'bucket'))
catalog.create_namespace('db')
created = catalog.create_table(name, schema, partition_spec=spec, properties={'format-version': VERSION})
created.update_schema().delete_column('gone').commit()
theirs = {'seq': 0, 'time': datetime.datetime(2026, 5, 1), 'user': 'ann', 'shard': 1, 'geo': {'city': 'Oslo'}}
table().append(pa.Table.from_pylist([theirs], table().schema().as_arrow()))
emit(table().current_snapshot().snapshot_id)";

fn adopt(version: &str) {
    let lake = Lake::embedded();
    let their_snapshot = lake.python(&CREATE.replace("VERSION", &format!("'{version}'")));
    let site = lake.site(&format!("{LINE_BY_LINE}, snapshots: {{keep: 2}}, columns: {{seq: {{}}}}"));
    let theirs = site.files(lake.warehouse().join("db"), "");
    let line = |seq: u64| {
        let (user, shard) = if seq < 10 { (json!("bob"), json!(77)) } else { (json!("é/ü"), Value::Null) };
        format!(
            "{}\n",
            json!({"seq": seq.to_string(), "time": "2027-01-31T23:00:00Z", "user": user, "shard": shard, "geo.city": "x"})
        )
    };
    site.write("app.log", (1..12).map(line).collect::<String>() + "{\"user\":\"no seq\"}\n");
    site.once();

    let found = lake.python(
        "emit({'rows': rows(), 'pruned': rows(\"shard = 77 and user = 'bob' and time >= '2027-01-01T00:00:00'\"),
      'partitions': sorted({repr(list(f.partition)) for f in data_files()}), 'files': len(data_files()),
      'snapshots': [s.snapshot_id for s in table().snapshots()], 'audit': audit(),
      'bucket': table().spec().fields[2].transform.transform(table().schema().find_type('shard'))(77)})",
    );
    let rows = found["rows"].as_array().unwrap();
    assert_each_once(seqs(rows), 0..12);
    assert_each_once(seqs(found["pruned"].as_array().unwrap()), 1..10);
    assert_eq!(
        [&rows[0]["geo"]["city"], &rows[1]["time"], &rows[1]["_rescued"]],
        ["Oslo", "2027-01-31T23:00:00", r#"{"geo.city":"x"}"#]
    );
    assert_eq!(found["partitions"][1], format!("[684, 'bo', {}]", found["bucket"]));
    assert_eq!(found["partitions"][2], "[684, 'é/', None]");
    assert_eq!(site.destination("lake")["dead_letters"], 1);

    // Ours were compacted and expired; theirs are untouched.
    assert!(found["files"].as_u64().unwrap() < 12, "{found}");
    let snapshots = found["snapshots"].as_array().unwrap();
    assert!(snapshots.len() == 3 && snapshots.contains(&their_snapshot), "{snapshots:?}");
    assert!(theirs.iter().all(|file| file.exists()));
    assert_eq!(found["audit"], json!({"missing": [], "unused": []}));
    assert_each_once(seqs(&site.qctl(&["search", "--json"]).exits(0).records()), 0..12);
    assert_eq!(seqs(&site.qctl(&["search", "--json", "--until", "2026-06-01"]).exits(0).records()), [0]);
}

#[test]
#[ignore = "needs readers"]
fn a_table_keeps_its_types_partitioning_and_files() {
    adopt("2");
}

#[test]
#[ignore = "needs readers"]
fn so_does_a_table_of_format_version_1() {
    adopt("1");
}

#[test]
fn a_table_that_cannot_be_written_is_named_and_holds_the_data() {
    type Damage = fn(&mut Value);
    let cases: [(Damage, &str); 5] = [
        (|table| table["format-version"] = 4.into(), "format version 4"),
        (|table| (table["format-version"], table["next-row-id"]) = (3.into(), 0.into()), "format version 3"),
        (|table| table["partition-specs"][0]["fields"][0]["transform"] = "hilbert".into(), "hilbert"),
        (|table| table["partition-specs"][0]["fields"][0]["name"] = "@day".into(), "@day"),
        (
            |table| {
                for schema in table["schemas"].as_array_mut().unwrap() {
                    let tenant = json!({"id": 99, "name": "tenant", "type": "uuid", "required": true});
                    schema["fields"].as_array_mut().unwrap().push(tenant);
                }
            },
            "tenant",
        ),
    ];
    let lake = Lake::embedded();
    let site = lake.site("");
    site.write("app.log", numbered_lines(0..1));
    site.once();
    let sound = lake.metadata();
    site.append("app.log", numbered_lines(1..5));
    for (damage, cause) in cases {
        let mut table = sound.clone();
        damage(&mut table);
        std::fs::write(lake.metadata_file(), table.to_string()).unwrap();
        site.shipq(&["check", "-c", "shipq.yaml", "--connect"]).exits(1).says(cause);
    }
    site.shipq(&["run", "-c", "shipq.yaml", "--once", "--patience", "1s"]).exits(1).says("tenant");
    assert_eq!([&site.destination("lake")["lag_records"], &site.destination("lake")["dead_letters"]], [4, 0]);

    std::fs::write(lake.metadata_file(), sound.to_string()).unwrap();
    site.once();
    assert_each_once(seqs(&site.qctl(&["search", "--json"]).exits(0).records()), 0..5);
}

#[test]
#[ignore = "needs readers"]
fn a_column_that_imported_files_lack_comes_from_their_partition() {
    let lake = Lake::embedded();
    lake.python(
        "from pyiceberg.table.name_mapping import create_mapping_from_schema
catalog.create_namespace('db')
t = catalog.create_table(name, pa.schema([('seq', pa.int64()), ('app', pa.string()), ('dt', pa.date32())]))
t.update_spec().add_identity('app').add_identity('dt').commit()
with table().transaction() as change:
    change.set_properties({'schema.name-mapping.default': create_mapping_from_schema(t.schema()).model_dump_json()})
    with change.update_snapshot().fast_append() as append:
        for seq, app in enumerate(['web', 'db']):
            path = local(t.location()) / f'{app}.parquet'
            pq.write_table(pa.table({'seq': [seq]}), path)
            file = manifest.DataFile.from_args(content=manifest.DataFileContent.DATA, file_path=f'file://{path}',
                file_format=manifest.FileFormat.PARQUET, partition=Record(app, 20819 + seq), record_count=1,
                file_size_in_bytes=path.stat().st_size)
            file.spec_id = table().spec().spec_id
            append.append_data_file(file)
emit(0)",
    );
    let site = lake.site("");
    for args in [["--where", "$app == db"], ["--since", "2027-01-02"], ["-i", "DB"]] {
        let found = site.qctl(&[&["search", "--json"], &args[..]].concat()).exits(0).records();
        assert_eq!(found, [json!({"seq": 1, "app": "db", "dt": "2027-01-02"})], "{args:?}");
    }

    std::fs::write(&site.files(lake.warehouse(), "web.parquet")[0], "damaged").unwrap();
    assert_eq!(seqs(&site.qctl(&["search", "--json"]).exits(1).says("web.parquet").records()), [1]);
}

#[test]
fn relative_write_paths_start_at_the_tables_location() {
    let lake = Lake::embedded();
    let site = lake.site("properties: {write.data.path: rows/, write.metadata.path: about}");
    site.write("app.log", numbered_lines(0..1));
    site.once();
    let count = |folder, suffix| site.files(lake.warehouse().join("db/logs").join(folder), suffix).len();
    assert_eq!([count("rows", ".parquet"), count("about", ".avro")], [1, 2]);
}
