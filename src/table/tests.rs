//! From JSON lines to Parquet files and back, with no queue or store.

use std::collections::BTreeMap;
use std::path::Path;

use arrow::array::{Array, ArrayRef};
use arrow::util::display::array_value_to_string;
use bytes::Bytes;
use parquet::arrow::arrow_reader::{ArrowReaderOptions, ParquetRecordBatchReaderBuilder};
use parquet::file::metadata::ParquetMetaData;
use serde_json::{Value, json};
use shipq_storage::{Block, Origin, Span};

use super::*;
use crate::config::from_yaml;
use crate::deliver::Encoder;
use crate::process::{Ambient, Outcome, Pipeline, ProcessorConfig};
use crate::record::Format;

const LINES_A_CHUNK: usize = 50;

struct Lines {
    lines: Vec<String>,
    passes: usize,
    refused: Vec<String>,
}

impl Input for Lines {
    fn read(&mut self, layout: &Layout<'_>, sink: &mut dyn FnMut(Chunk) -> Result<ControlFlow<()>>) -> Result<()> {
        self.passes += 1;
        self.refused.clear();
        let processors: Vec<ProcessorConfig> = from_yaml("[{type: json}]", Path::new("/")).unwrap();
        let mut worker = Pipeline::new(&processors, None, &[], Ambient::default())?.worker();
        let mut encoder = RowEncoder::new(layout);
        for lines in self.lines.chunks(LINES_A_CHUNK) {
            let mut end = 0;
            let span = |line: &String| {
                end += line.len() as u32;
                Span { start: end - line.len() as u32, len: line.len() as u32 }
            };
            let origin = Origin { source: "s".into(), format: Format::Text.code(), fields: Vec::new(), error: None };
            worker.run(&Block::new(origin, 0, lines.concat(), lines.iter().map(span).collect()), |_, outcome| {
                let Outcome::Keep(record) = outcome else { panic!("the record was not kept") };
                self.refused.extend(encoder.push(record).err().map(|refusal| refusal.0));
            });
            if sink(encoder.take()?)?.is_break() {
                break;
            }
        }
        Ok(())
    }
}

struct Identity(Vec<String>);

impl Partitioner for Identity {
    fn sources(&self) -> &[String] {
        &self.0
    }

    fn transform(&self, _: usize, values: ArrayRef) -> Result<ArrayRef> {
        Ok(values)
    }
}

/// A table in memory.
struct Rig {
    table: Table,
    columns: Vec<Column>,
    /// Another writer adds these just before the next commit.
    rival: Vec<Column>,
}

struct Written {
    files: Vec<(Vec<PartitionValue>, ParquetMetaData)>,
    /// The values of each row as text, less NULLs and the two times.
    rows: Vec<Value>,
    refused: Vec<String>,
    passes: usize,
}

impl Rig {
    fn new(config: &str) -> Self {
        let limits = Limits { buffer_bytes: 16 << 10, min_group_bytes: 8 << 10 };
        let table = Table::with_limits(&from_yaml(config, Path::new("/")).unwrap(), &Scope::default(), limits).unwrap();
        Self { table, columns: Vec::new(), rival: Vec::new() }
    }

    fn try_write(&mut self, lines: impl IntoIterator<Item: ToString>) -> Result<Written> {
        let mut input =
            Lines { lines: lines.into_iter().map(|line| line.to_string()).collect(), passes: 0, refused: Vec::new() };
        let partitioner = Arc::new(Identity(self.table.config.partition.field_names()));
        let (columns, scratch) = (self.columns.clone(), tempfile::tempfile()?);
        let target = Target { is_new: columns.is_empty(), columns, partitioner, scratch };
        let mut encoded = self.table.encode_input(&mut input, target, &mut |new| {
            for column in std::mem::take(&mut self.rival).iter().chain(new) {
                if !self.columns.iter().any(|old| fold_case(&old.name) == fold_case(&column.name)) {
                    self.columns.push(Column { id: Some(self.columns.len() as i32 + 1), ..column.clone() });
                }
            }
            Ok(self.columns.clone())
        })?;
        let mut written = Written { files: Vec::new(), rows: Vec::new(), refused: input.refused, passes: input.passes };
        while let Some(file) = encoded.next_file() {
            let mut bytes = Vec::new();
            written.files.push((file.partition.clone(), file.write(&mut bytes)?));
            written.rows.extend(read_rows(bytes.into()));
        }
        Ok(written)
    }

    fn write(&mut self, lines: impl IntoIterator<Item: ToString>) -> Written {
        self.try_write(lines).unwrap()
    }

    fn schema(&self) -> String {
        let own = self.columns.iter().filter(|column| ![TIME, RECEIVED, RESCUED].contains(&column.name.as_str()));
        own.map(|column| format!("{}:{}", column.name, column.kind)).collect::<Vec<_>>().join(" ")
    }
}

fn read_rows(file: Bytes) -> Vec<Value> {
    let reader = ParquetRecordBatchReaderBuilder::try_new_with_options(file, ArrowReaderOptions::new()).unwrap();
    let mut rows = Vec::new();
    for batch in reader.build().unwrap().map(Result::unwrap) {
        for row in 0..batch.num_rows() {
            let mut values = BTreeMap::new();
            for (field, array) in batch.schema_ref().fields().iter().zip(batch.columns()) {
                if array.is_null(row) || [TIME, RECEIVED].contains(&field.name().as_str()) {
                    continue;
                }
                let text = array_value_to_string(array, row).unwrap();
                values.insert(field.name(), if field.name() == RESCUED { text.parse().unwrap() } else { json!(text) });
            }
            rows.push(json!(values));
        }
    }
    rows
}

fn keys(prefix: &str, count: usize) -> Value {
    (0..count).map(|n| (format!("{prefix}{n}"), json!(n))).collect()
}

#[test]
fn a_key_gets_the_type_of_its_first_value_and_keeps_it() {
    let mut rig = Rig::new("{}");
    let first = rig.write([r#"{"n":1,"x":1.5,"b":true,"o":{"a":[1]},"s":"a","nothing":null}"#, r#"{"n":[2],"s":7}"#]);
    assert_eq!(rig.schema(), "n:long x:double b:bool o:string s:string");
    assert_eq!(first.rows[0], json!({"n": "1", "x": "1.5", "b": "true", "o": r#"{"a":[1]}"#, "s": "a"}));
    assert_eq!(first.rows[1], json!({"s": "7", "_rescued": {"n": [2]}}));
    assert_eq!(first.passes, 1);

    let second = rig.write([r#"{"n":"11","x":2}"#, r#"{"n":1.5,"b":"yes"}"#]);
    assert_eq!(second.rows, [json!({"n": "11", "x": "2.0"}), json!({"_rescued": {"n": 1.5, "b": "yes"}})]);
    assert_eq!(rig.table.rescued.get(), 2);
}

#[test]
fn late_fractions_make_doubles_in_a_bounded_number_of_passes() {
    let mut rig = Rig::new("{}");
    let whole = std::iter::repeat_n(keys("k", 10), LINES_A_CHUNK);
    let written = rig.write((0..10).flat_map(|n| whole.clone().chain([json!({format!("k{n}"): 0.5})])));
    assert!(
        rig.columns
            .iter()
            .filter(|column| column.name.starts_with('k'))
            .all(|column| column.kind == ColumnType::Double)
    );
    assert_eq!((written.rows.len(), written.passes), (510, HASTY_PASSES + 2));
    assert!(written.rows.iter().all(|row| row.get(RESCUED).is_none()));
}

#[test]
fn the_earliest_record_decides_a_type_whichever_thread_is_first() {
    let config = TableConfig::default();
    let (partitioner, scratch) = (Arc::new(Identity(Vec::new())), tempfile::tempfile().unwrap());
    let layout = Layout::new(&config, &Target { columns: Vec::new(), is_new: true, partitioner, scratch }, 0).unwrap();
    let layout::Route::Column(slot) = layout.admit("status") else { panic!("no column") };
    assert_eq!(layout.observe(slot, ColumnType::String, 9000), ColumnType::String);
    assert_eq!(layout.observe(slot, ColumnType::Bool, 9500), ColumnType::String);
    assert!(!layout.is_stale());
    assert_eq!(layout.observe(slot, ColumnType::Long, 1), ColumnType::Long);
    assert!(layout.is_stale());
}

#[test]
fn a_late_key_joins_the_same_file_in_the_same_pass() {
    let mut rig = Rig::new("{}");
    let written = rig.write((0..2000).map(|n| if n == 1999 { json!({"n": n, "late": "x"}) } else { json!({"n": n}) }));
    let [(_, file)] = &written.files[..] else { panic!("more than one file") };
    assert!(file.num_row_groups() > 2);
    assert_eq!(written.passes, 1);
    assert_eq!((&written.rows[0], &written.rows[1999]), (&json!({"n": "0"}), &json!({"n": "1999", "late": "x"})));
    let ids: Vec<_> =
        file.file_metadata().schema().get_fields().iter().map(|field| field.get_basic_info().id()).collect();
    assert_eq!(ids, [1, 2, 3, 4, 5]);
}

#[test]
fn each_partition_gets_one_file_with_its_rows_in_order() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut lines: Vec<_> = (0..4000)
        .map(|n| {
            let part = if random.bool() { 0 } else { random.u32(1..40) };
            let mut line = json!({"n": n.to_string(), "part": format!("{part:02}")});
            line[format!("sparse{}", random.u8(..5))] = json!("é".repeat(random.usize(..4)));
            line
        })
        .collect();
    let written = Rig::new("partition: {fields: [part]}").write(&lines);
    assert_eq!(written.files.len(), 40);
    assert_eq!(written.files[7].0, [PartitionValue::Text("07".into())]);
    assert!(written.files[0].1.num_row_groups() > 1 && written.files[7].1.num_row_groups() == 1);
    lines.sort_by_key(|line| line["part"].to_string());
    assert_eq!(written.rows, lines);
}

#[test]
fn repeating_text_comes_back_with_its_bounds() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut line = |n: usize| {
        let mut line = json!({"same": "x", "few": random.u8(..3).to_string(), "many": (n / 3).to_string()});
        line["long"] = json!("y".repeat(if n == 7 { 300 } else { 0 }));
        line["wide"] = json!(format!("{:0200}", n / 3));
        if n < 100 && random.bool() {
            line["early"] = json!("é");
        }
        line
    };
    for (compression, count) in [("zstd", 20_203), ("snappy", 9), ("gzip", 300), ("none", 64)] {
        let mut rig = Rig::new(&format!("compression: {compression}"));
        rig.table.limits = Limits::default();
        rig.columns = vec![Column { required: true, id: Some(1), ..Column::new("few", ColumnType::String) }];
        let lines: Vec<_> = (0..count).map(&mut line).collect();
        let written = rig.write(&lines);
        assert!(written.rows == lines, "{compression}");

        let chunks = written.files[0].1.row_group(0).columns();
        let early = chunks.iter().find(|chunk| chunk.column_descr().name() == "early").unwrap().statistics().unwrap();
        let nulls = lines.iter().filter(|line| line.get("early").is_none()).count() as u64;
        assert_eq!((early.null_count_opt(), early.max_bytes_opt()), (Some(nulls), Some("é".as_bytes())));
        let few = chunks[0].statistics().unwrap();
        assert_eq!([few.min_bytes_opt().unwrap(), few.max_bytes_opt().unwrap()], [b"0", b"2"]);
    }
}

#[test]
fn another_writers_type_and_spelling_win() {
    let mut rig = Rig::new("{}");
    rig.rival = vec![Column::new("N", ColumnType::String), Column::new("theirs", ColumnType::Long)];
    let written = rig.write([r#"{"n":1,"ours":2}"#]);
    assert_eq!(rig.schema(), "N:string theirs:long ours:long");
    assert_eq!((written.rows, written.passes), (vec![json!({"N": "1", "ours": "2"})], 2));
}

#[test]
fn spellings_of_a_name_share_a_column() {
    let mut rig = Rig::new("{}");
    let written = rig.write([r#"{"level":"a","Level":"b"}"#, r#"{"LEVEL":"c"}"#, r#"{"Level":"d","level":"e"}"#]);
    assert_eq!(rig.schema(), "level:string");
    let both = |own, other| json!({"level": own, "_rescued": {"Level": other}});
    assert_eq!(written.rows, [both("a", "b"), json!({"level": "c"}), both("e", "d")]);
}

#[test]
fn columns_map_rename_and_hide_fields() {
    let mut rig = Rig::new(
        r#"columns:
  region: {from: details.region}
  user: {from: user_name, type: string}
  price: {type: "decimal(6,2)"}
  never: {type: int}
  password: {enabled: false}
  details.token: {enabled: false}"#,
    );
    let line =
        r#"{"details":{"region":"eu","token":"t"},"user_name":"ann","user":5,"price":1.5,"PassWord":"p","_rescued":1}"#;
    let expected = json!({"region": "eu", "user": "ann", "price": "1.50", "details": r#"{"region":"eu"}"#,
                          "_parsed_user": "5", "_parsed_rescued": "1"});
    assert_eq!(rig.write([line]).rows, [expected]);
    assert!(rig.schema().contains("never:int"));
}

#[test]
fn a_nested_field_stays_out_under_any_spelling_of_its_column() {
    let mut rig = Rig::new("columns: {details.token: {enabled: false}}");
    let written = rig.write([r#"{"details":{"token":"t"}}"#, r#"{"Details":{"token":"t"}}"#]);
    assert_eq!(written.rows, [json!({"details": "{}"}), json!({"details": "{}"})]);
}

#[test]
fn a_fallback_replaces_a_bad_value_but_not_a_missing_one() {
    let mut rig =
        Rig::new("columns: {a: {type: int, fallback: -1}, b: {type: int, fallback: null}, d: {fallback: today}}");
    let written = rig.write([r#"{"a":"x","b":"y","d":"z"}"#, r#"{"a":null}"#]);
    assert!(written.rows[0]["d"].as_str().unwrap() > "2025-01-01");
    assert_eq!(written.rows, [json!({"a": "-1", "d": written.rows[0]["d"]}), json!({})]);
}

#[test]
fn a_refused_record_leaves_no_trace() {
    let mut rig = Rig::new("{on_mismatch: dead_letter, columns: {n: {type: long}}}");
    let written = rig.write([r#"{"s":"a","n":1}"#, r#"{"s":"b","n":"x","junk":1}"#, r#"{"n":3}"#]);
    assert_eq!(written.rows, [json!({"s": "a", "n": "1"}), json!({"n": "3"})]);
    assert_eq!(written.refused, ["`n` has a value that doesn't fit its column (long)"]);
    assert!(rig.columns.iter().all(|column| column.name != "junk" && column.name != RESCUED));
}

#[test]
fn fixed_columns_drop_other_keys_but_not_an_unparsed_line() {
    let mut rig = Rig::new("{auto_columns: false, columns: {n: {type: long}}}");
    let written = rig.write([r#"{"n":1,"other":2}"#, "not json"]);
    assert_eq!((rig.schema().as_str(), &written.rows[0]), ("n:long", &json!({"n": "1"})));
    assert_eq!(written.rows[1][RESCUED]["_raw"], "not json");
}

#[test]
fn keys_past_the_limits_are_rescued() {
    let mut rig = Rig::new("{}");
    let (longest, too_long) = ("é".repeat(128), "é".repeat(129));
    let first = rig.write([keys("a", 900), json!({&longest: 1, &too_long: 2, "": 3})]);
    assert_eq!(first.rows[0].as_object().unwrap().len(), 900);
    assert_eq!(first.rows[1], json!({longest: "1", "_rescued": {too_long: 2, "": 3}}));

    let second = rig.write([keys("b", 51), keys("c", 50), keys("d", 50)]);
    assert_eq!(second.rows[0], json!({"_rescued": keys("b", 51)}));
    assert!(second.rows[1].get(RESCUED).is_none());
    assert_eq!((rig.columns.len(), second.rows[2][RESCUED].as_object().unwrap().len()), (1000, 4));
}

#[test]
fn an_adopted_table_keeps_its_own_columns() {
    let mut rig = Rig::new("{auto_columns: false, columns: {n: {type: long}, env: {fallback: dev}}}");
    let required = |name, kind| Column { required: true, ..Column::new(name, kind) };
    let tags = Column::new("tags", ColumnType::Unsupported);
    rig.columns = vec![required("n", ColumnType::Int), required("env", ColumnType::String), tags];
    let written = rig.write([r#"{"n":1}"#, r#"{"env":"prod"}"#]);
    assert_eq!((written.rows, rig.columns.len()), (vec![json!({"n": "1", "env": "dev"})], 3));
    assert_eq!(written.refused, ["no int for the required column `n`"]);

    let written = rig.write([r#"{"n":1,"tags":["a"]}"#]);
    assert_eq!(written.rows, [json!({"n": "1", "env": "dev", "_rescued": {"tags": ["a"]}})]);
}

#[test]
fn a_required_column_that_nothing_fills_holds_the_batch() {
    let mut rig = Rig::new("{}");
    rig.columns = vec![Column { required: true, ..Column::new("tenant", ColumnType::String) }];
    assert!(rig.table.check(&rig.columns).unwrap_err().to_string().contains("`tenant` has no source"));
    assert!(rig.try_write([r#"{"n":1}"#]).is_err());
    assert_eq!(rig.write([r#"{"n":1}"#, r#"{"tenant":"a"}"#]).rows, [json!({"tenant": "a"})]);
}

#[test]
fn mistakes_in_the_config_are_named() {
    for (config, cause) in [
        ("columns: {a: {type: lng}}", "unknown column type"),
        ("columns: {a: {type: decimal(10,2)}}", "in quotes"),
        ("columns: {a: {type: int, fallback: x}}", "not a value of type int"),
        ("columns: {a: {}, A: {}}", "only in case"),
        ("columns: {dt: {}}", "partition column"),
        ("partition: {format: yyyy-MM-dd}", "strftime"),
        ("partition: {format: '%s'}", "no finer than minutes"),
        ("partition: {column: ../x}", "a letter"),
        ("{partition: {fields: [a]}, columns: {a: {enabled: false}}}", "is disabled"),
    ] {
        let read = from_yaml::<TableConfig>(config, Path::new("/")).map_err(anyhow::Error::from);
        let error = read.and_then(|config| config.validate(true)).unwrap_err().to_string();
        assert!(error.contains(cause), "{config}: {error}");
    }
}
