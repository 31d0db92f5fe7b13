//! A manifest's description of a data file, from its Parquet footer.

use std::collections::HashMap;

use anyhow::Result;
use iceberg::spec::{
    DataContentType, DataFile, DataFileBuilder, DataFileFormat, Datum, NestedField, PrimitiveLiteral, PrimitiveType,
    Struct, TableMetadata,
};
use parquet::basic::Type as Physical;
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData};

/// Iceberg's defaults: they keep the manifests of wide tables and long messages small.
const DEFAULT_COLUMNS: usize = 100;
const DEFAULT_WIDTH: usize = 16;

/// How much of a column goes into the manifest (the table's `write.metadata.metrics.*` properties).
#[derive(Debug, Clone, Copy, PartialEq)]
enum Mode {
    None,
    Counts,
    Bounds { width: usize },
}

impl Mode {
    fn parse(text: &str) -> Option<Mode> {
        match text.to_ascii_lowercase().as_str() {
            "none" => Some(Mode::None),
            "counts" => Some(Mode::Counts),
            "full" => Some(Mode::Bounds { width: usize::MAX }),
            other => Some(Mode::Bounds { width: other.strip_prefix("truncate(")?.strip_suffix(')')?.parse().ok()? }),
        }
    }

    fn of(properties: &HashMap<String, String>, field: &NestedField, position: usize) -> Mode {
        let set = |name: &str| properties.get(&format!("write.metadata.metrics.{name}")).and_then(|m| Mode::parse(m));
        // Search and retention prune by time, wherever the column stands.
        let is_time =
            matches!(field.field_type.as_primitive_type(), Some(PrimitiveType::Timestamp | PrimitiveType::Timestamptz));
        let columns = properties.get("write.metadata.metrics.max-inferred-column-defaults");
        let columns = columns.and_then(|count| count.parse().ok()).unwrap_or(DEFAULT_COLUMNS);
        let default = if position < columns || is_time { Mode::Bounds { width: DEFAULT_WIDTH } } else { Mode::None };
        set(&format!("column.{}", field.name)).or_else(|| set("default")).unwrap_or(default)
    }
}

pub struct Written<'a> {
    pub location: String,
    pub size: u64,
    pub spec_id: i32,
    pub partition: Struct,
    pub footer: &'a ParquetMetaData,
}

pub fn data_file(table: &TableMetadata, file: Written<'_>) -> Result<DataFile> {
    let (mut sizes, mut values, mut nulls) = (HashMap::new(), HashMap::new(), HashMap::new());
    let (mut lower, mut upper) = (HashMap::new(), HashMap::new());
    let groups = file.footer.row_groups();
    for (position, column) in file.footer.file_metadata().schema_descr().columns().iter().enumerate() {
        let info = column.self_type().get_basic_info();
        let Some(field) = info.has_id().then(|| table.current_schema().field_by_id(info.id())).flatten() else {
            continue;
        };
        let mode = Mode::of(table.properties(), field, position);
        if mode == Mode::None {
            continue;
        }
        let chunks: Vec<_> = groups.iter().map(|group| group.column(position)).collect();
        sizes.insert(field.id, chunks.iter().map(|chunk| chunk.compressed_size() as u64).sum::<u64>());
        values.insert(field.id, chunks.iter().map(|chunk| chunk.num_values() as u64).sum::<u64>());
        nulls.extend(chunks.iter().map(|chunk| null_count(chunk)).sum::<Option<u64>>().map(|n| (field.id, n)));
        if let Mode::Bounds { width } = mode
            && let Some((min, max)) = field.field_type.as_primitive_type().and_then(|kind| bounds(&chunks, kind))
        {
            lower.insert(field.id, round_down(min, width));
            upper.extend(round_up(max, width).map(|max| (field.id, max)));
        }
    }
    let starts = groups.iter().filter_map(|group| Some(group.columns().first()?.byte_range().0 as i64));
    Ok(DataFileBuilder::default()
        .content(DataContentType::Data)
        .file_format(DataFileFormat::Parquet)
        .file_path(file.location)
        .file_size_in_bytes(file.size)
        .record_count(file.footer.file_metadata().num_rows() as u64)
        .partition_spec_id(file.spec_id)
        .partition(file.partition)
        .column_sizes(sizes)
        .value_counts(values)
        .null_value_counts(nulls)
        .lower_bounds(lower)
        .upper_bounds(upper)
        .split_offsets(Some(starts.collect()))
        .build()?)
}

fn null_count(chunk: &ColumnChunkMetaData) -> Option<u64> {
    chunk.statistics()?.null_count_opt()
}

/// None unless every row group that holds a value has bounds: wrong ones would hide rows from readers.
fn bounds(chunks: &[&ColumnChunkMetaData], kind: &PrimitiveType) -> Option<(Datum, Datum)> {
    let mut found: Option<(Datum, Datum)> = None;
    for chunk in chunks.iter().filter(|chunk| null_count(chunk) != Some(chunk.num_values() as u64)) {
        let statistics = chunk.statistics()?;
        let min = datum(statistics.min_bytes_opt()?, chunk.column_type(), kind)?;
        let max = datum(statistics.max_bytes_opt()?, chunk.column_type(), kind)?;
        found = Some(match found {
            Some((low, high)) => (if min < low { min } else { low }, if max > high { max } else { high }),
            None => (min, max),
        });
    }
    found
}

fn datum(plain: &[u8], physical: Physical, kind: &PrimitiveType) -> Option<Datum> {
    let mut bytes = plain.to_vec();
    // Parquet keeps a short decimal as a little-endian integer; Iceberg wants every decimal big-endian.
    if matches!(kind, PrimitiveType::Decimal { .. }) && matches!(physical, Physical::INT32 | Physical::INT64) {
        bytes.reverse();
    }
    Datum::try_from_bytes(&bytes, kind.clone()).ok().filter(|datum| !datum.is_nan())
}

fn round_down(min: Datum, width: usize) -> Datum {
    match min.literal() {
        PrimitiveLiteral::String(text) => Datum::string(text.chars().take(width).collect::<String>()),
        PrimitiveLiteral::Binary(bytes) => Datum::binary(bytes.iter().copied().take(width)),
        _ => min,
    }
}

/// A value of at most `width` characters that is not below `max`, if there is one.
fn round_up(max: Datum, width: usize) -> Option<Datum> {
    match max.literal() {
        PrimitiveLiteral::String(text) if text.chars().count() > width => {
            let next = successor(text.chars().take(width).collect(), |c| (c..=char::MAX).nth(1))?;
            Some(Datum::string(String::from_iter(next)))
        }
        PrimitiveLiteral::Binary(bytes) if bytes.len() > width => {
            successor(bytes[..width].to_vec(), |byte| byte.checked_add(1)).map(Datum::binary)
        }
        _ => Some(max),
    }
}

/// The shortest sequence above everything that starts with `prefix`.
fn successor<T>(mut prefix: Vec<T>, next: impl Fn(T) -> Option<T>) -> Option<Vec<T>> {
    loop {
        if let Some(last) = next(prefix.pop()?) {
            prefix.push(last);
            return Some(prefix);
        }
    }
}

#[cfg(test)]
mod tests {
    use iceberg::spec::Type;

    use super::*;

    #[test]
    fn shortened_bounds_still_enclose_the_value() {
        for (text, low, high) in [
            ("abc", "abc", Some("abc")),
            ("abcd", "abc", Some("abd")),
            ("日本語です", "日本語", Some("日本誟")),
            ("ab\u{d7ff}x", "ab\u{d7ff}", Some("ab\u{e000}")),
            ("a\u{10ffff}\u{10ffff}x", "a\u{10ffff}\u{10ffff}", Some("b")),
            ("\u{10ffff}\u{10ffff}\u{10ffff}x", "\u{10ffff}\u{10ffff}\u{10ffff}", None),
        ] {
            assert_eq!(round_down(Datum::string(text), 3), Datum::string(low));
            assert_eq!(round_up(Datum::string(text), 3), high.map(Datum::string));
        }
        assert_eq!(round_up(Datum::binary([1, 255, 7]), 2), Some(Datum::binary([2])));
    }

    #[test]
    fn short_decimals_change_byte_order() {
        let kind = PrimitiveType::Decimal { precision: 9, scale: 2 };
        let found = datum(&(-1234i32).to_le_bytes(), Physical::INT32, &kind).unwrap();
        assert_eq!(found.literal(), &PrimitiveLiteral::Int128(-1234));
    }

    #[test]
    fn the_tables_metrics_properties_are_honoured() {
        let field = |name, kind| NestedField::optional(1, name, Type::Primitive(kind));
        let (text, time) = (field("user", PrimitiveType::String), field("at", PrimitiveType::Timestamptz));
        let mut properties = HashMap::new();
        assert_eq!(Mode::of(&properties, &text, 99), Mode::Bounds { width: 16 });
        assert_eq!(Mode::of(&properties, &text, 100), Mode::None);
        assert_eq!(Mode::of(&properties, &time, 100), Mode::Bounds { width: 16 });
        properties.insert("write.metadata.metrics.max-inferred-column-defaults".into(), "200".into());
        assert_eq!(Mode::of(&properties, &text, 100), Mode::Bounds { width: 16 });
        properties.insert("write.metadata.metrics.default".into(), "truncate(4)".into());
        properties.insert("write.metadata.metrics.column.user".into(), "counts".into());
        assert_eq!(Mode::of(&properties, &text, 0), Mode::Counts);
        assert_eq!(Mode::of(&properties, &time, 0), Mode::Bounds { width: 4 });
    }
}
