//! A table's partition spec, applied to rows and turned into file names.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::{DataType, Date32Type, TimeUnit, TimestampMicrosecondType};
use iceberg::spec::{Literal, Struct, TableMetadata, Transform};
use iceberg::transform::create_transform_function;

use super::{files, schema};
use crate::table::{ColumnType, PartitionValue, Partitioner};
use crate::time::DAY_US;

/// Folder names are only for people: the manifest holds the real values.
const MAX_FOLDER_CHARS: usize = 64;
/// No further folder starts past this, which leaves most of an S3 key to the table's location.
const MAX_FOLDERS_BYTES: usize = 256;
/// A partition value is copied whole into the manifest list of every snapshot.
const MAX_VALUE_BYTES: usize = 1024;

#[derive(Default)]
pub struct Spec {
    /// Of each partition field. `void` is what remains of a field dropped from a version 1 table.
    is_void: Vec<bool>,
    /// Of each field that isn't void.
    sources: Vec<String>,
    transforms: Vec<Transform>,
}

impl Spec {
    /// Fails, naming the field, if we can't compute the table's current partitioning.
    pub fn of(table: &TableMetadata) -> Result<Self> {
        let fields = table.default_partition_spec().fields();
        let is_void = fields.iter().map(|field| field.transform == Transform::Void).collect();
        let mut spec = Spec { is_void, ..Spec::default() };
        for field in fields.iter().filter(|field| field.transform != Transform::Void) {
            let (name, transform) = (&field.name, field.transform);
            let source = table.current_schema().as_struct().field_by_id(field.source_id);
            let source = source.with_context(|| format!("partition field {name} comes from inside a nested column"))?;
            let kind = schema::column_type(&source.field_type);
            ensure!(
                !matches!(kind, ColumnType::Unsupported | ColumnType::Float | ColumnType::Double)
                    && !matches!(transform, Transform::Bucket(0) | Transform::Truncate(0)),
                "partition field {name} is the transform {transform} of a {} column, which is not supported",
                source.field_type
            );
            spec.sources.push(source.name.clone());
            spec.transforms.push(transform);
        }
        Ok(spec)
    }

    /// The partition of a file, as a manifest holds it.
    pub fn values(&self, computed: &[PartitionValue]) -> Struct {
        let mut computed = computed.iter();
        self.is_void.iter().map(|void| if *void { None } else { computed.next().and_then(literal) }).collect()
    }
}

fn literal(value: &PartitionValue) -> Option<Literal> {
    Some(match value {
        PartitionValue::Null => return None,
        PartitionValue::Bool(value) => Literal::bool(*value),
        PartitionValue::Int(value) => Literal::int(*value),
        PartitionValue::Long(value) => Literal::long(*value),
        PartitionValue::Decimal(value) => Literal::decimal(*value),
        PartitionValue::Text(value) => Literal::string(value),
        PartitionValue::Bytes(value) => Literal::binary(value.iter().copied()),
    })
}

impl Partitioner for Spec {
    fn sources(&self) -> &[String] {
        &self.sources
    }

    fn accepts(&self, source: &str, text: &[u8]) -> bool {
        let mut fields = self.sources.iter().zip(&self.transforms);
        text.len() <= MAX_VALUE_BYTES || !fields.any(|(name, kind)| name == source && *kind == Transform::Identity)
    }

    fn transform(&self, field: usize, values: ArrayRef) -> Result<ArrayRef> {
        let transform = self.transforms[field];
        // The usual case. The crate's version is slower, and a day off for some times just after midnight before 1970.
        if let (Transform::Day, DataType::Timestamp(TimeUnit::Microsecond, _)) = (transform, values.data_type()) {
            let times = values.as_primitive::<TimestampMicrosecondType>();
            return Ok(Arc::new(times.unary::<_, Date32Type>(|us| us.div_euclid(DAY_US) as i32)));
        }
        Ok(create_transform_function(&transform)?.transform(values)?)
    }
}

/// A new name, under the table's data folder, for a file of the current partition spec.
pub fn new_file_key(table: &TableMetadata, partition: &Struct) -> String {
    let kinds = table.default_partition_type().fields();
    let fields = table.default_partition_spec().fields().iter().zip(kinds).zip(partition.iter());
    let mut key = String::new();
    for ((field, kind), value) in fields {
        if key.len() > MAX_FOLDERS_BYTES {
            break;
        }
        let value = field.transform.to_human_string(&kind.field_type, value);
        key += &format!("{}={}/", folder_text(&field.name), folder_text(&value));
    }
    format!("{key}{}.parquet", files::unique_name())
}

/// Nothing is percent-encoded, because readers disagree on whether to decode a location.
fn folder_text(text: &str) -> String {
    let plain = |c: char| if c.is_ascii_alphanumeric() || matches!(c, '-' | '.') { c } else { '_' };
    text.chars().take(MAX_FOLDER_CHARS).map(plain).collect()
}

#[cfg(test)]
mod tests {
    use arrow::array::TimestampMicrosecondArray;

    use super::*;

    #[test]
    fn days_round_down_on_both_sides_of_1970() {
        let spec = Spec { transforms: vec![Transform::Day], ..Spec::default() };
        let times = TimestampMicrosecondArray::from(vec![
            Some(0),
            Some(-1),
            Some(-2 * DAY_US + 999_999),
            Some(DAY_US - 1),
            None,
        ]);
        let days = spec.transform(0, Arc::new(times)).unwrap();
        assert_eq!(Vec::from_iter(days.as_primitive::<Date32Type>()), [Some(0), Some(-1), Some(-2), Some(0), None]);
    }

    #[test]
    fn a_void_field_keeps_its_place() {
        let spec = Spec { is_void: vec![true, false], ..Spec::default() };
        assert_eq!(spec.values(&[PartitionValue::Int(7)]).fields(), [None, Some(Literal::int(7))]);
    }

    #[test]
    fn a_value_stays_one_plain_folder_name() {
        assert_eq!(folder_text("../a b/%2F#é"), ".._a_b__2F__");
        assert_eq!(folder_text(&"x".repeat(999)).len(), MAX_FOLDER_CHARS);
    }

    #[test]
    fn only_text_that_is_kept_whole_has_a_limit() {
        let (sources, transforms) =
            (vec!["app".into(), "user".into()], vec![Transform::Identity, Transform::Bucket(4)]);
        let spec = Spec { sources, transforms, ..Spec::default() };
        let cases = [("app", 1024), ("app", 1025), ("user", 1025)];
        assert_eq!(cases.map(|(source, bytes)| spec.accepts(source, &vec![b'x'; bytes])), [true, false, true]);
    }
}
