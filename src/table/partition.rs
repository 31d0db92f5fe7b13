//! How a table is partitioned, and the sorting of rows into partitions.

use anyhow::{Result, bail, ensure};
use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::{
    DataType, Date32Type, Decimal128Type, Int32Type, Int64Type, TimeUnit, TimestampMicrosecondType,
};
use arrow::row::{RowConverter, SortField};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::cells::Rows;
use super::names;
use super::write::Runs;
use crate::record::FieldPath;
use crate::time::{SECOND_US, Strftime, Zone};

const DAY_FORMAT: &str = "%Y-%m-%d";
pub const MINUTE_US: i64 = 60 * SECOND_US;

#[derive(Debug, Clone, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(default)]
pub struct PartitionConfig {
    /// Default: time.
    pub by: PartitionBy,
    /// A strftime format, no finer than minutes. Default: %Y-%m-%d.
    #[serde(deserialize_with = "read_format")]
    pub format: Strftime,
    /// Default: UTC.
    pub timezone: Zone,
    /// The name of the formatted time. Default: dt.
    #[serde(deserialize_with = "read_column")]
    pub column: String,
    /// Fields or columns to partition by, after the time.
    pub fields: Vec<FieldPath>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum PartitionBy {
    /// The event time, `_time`.
    Time,
    /// The receive time, `_received`.
    Received,
    None,
}

impl Default for PartitionConfig {
    fn default() -> Self {
        let format = DAY_FORMAT.parse().expect("a valid format");
        Self { by: PartitionBy::Time, format, timezone: Zone::UTC, column: "dt".into(), fields: Vec::new() }
    }
}

impl PartitionConfig {
    /// Whether the format and zone are those of Iceberg's `day` transform.
    pub fn is_utc_day(&self) -> bool {
        self.timezone.is_utc() && [DAY_FORMAT, "%F"].contains(&self.format.as_str())
    }

    /// The name of the formatted time, if there is one.
    pub fn time_column(&self) -> Option<&str> {
        (self.by != PartitionBy::None).then_some(&self.column)
    }

    /// The same, unless Iceberg's hidden `day` transform stands in for it.
    pub(super) fn text_column(&self, in_path: bool) -> Option<&str> {
        self.time_column().filter(|_| in_path || !self.is_utc_day())
    }

    pub fn field_names(&self) -> Vec<String> {
        self.fields.iter().map(|field| field.as_str().to_owned()).collect()
    }
}

fn read_format<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Strftime, D::Error> {
    let format = Strftime::deserialize(deserializer)?;
    let [first, last] = [0, MINUTE_US - 1].map(|time_us| format.display(time_us, &Zone::UTC).to_string());
    let fault = if first == format.as_str() {
        "a partition format is written as for strftime, such as %Y-%m-%d or %Y%m%d%H"
    } else if first != last {
        "a partition format can be no finer than minutes"
    } else {
        return Ok(format);
    };
    Err(serde::de::Error::custom(fault))
}

fn read_column<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    let name = String::deserialize(deserializer)?;
    let legal = name.starts_with(char::is_alphabetic) && name.chars().all(|c| c.is_alphanumeric() || c == '_');
    if legal && names::fault(&name).is_none() {
        return Ok(name);
    }
    Err(serde::de::Error::custom("a partition column's name is a letter, then letters, digits and `_`"))
}

/// Decides which file a row goes to, from the values of some of its columns.
pub trait Partitioner: Send + Sync {
    /// The source column of each partition field.
    fn sources(&self) -> &[String];

    /// The values of one partition field, from those of its source.
    fn transform(&self, field: usize, values: ArrayRef) -> Result<ArrayRef>;

    /// Whether a file's path holds the values of the sources, so that the file does not.
    fn is_in_path(&self) -> bool {
        false
    }

    /// Whether a source may have this text. Text that it may not have is a mismatch.
    fn accepts(&self, _source: &str, _text: &[u8]) -> bool {
        true
    }
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum PartitionValue {
    Null,
    Bool(bool),
    /// A date too.
    Int(i32),
    /// A timestamp too.
    Long(i64),
    Decimal(i128),
    Text(String),
    Bytes(Vec<u8>),
}

impl PartitionValue {
    fn at(array: &dyn Array, row: usize) -> Result<Self> {
        Ok(match array.data_type() {
            DataType::Null => Self::Null,
            _ if array.is_null(row) => Self::Null,
            DataType::Boolean => Self::Bool(array.as_boolean().value(row)),
            DataType::Int32 => Self::Int(array.as_primitive::<Int32Type>().value(row)),
            DataType::Date32 => Self::Int(array.as_primitive::<Date32Type>().value(row)),
            DataType::Int64 => Self::Long(array.as_primitive::<Int64Type>().value(row)),
            DataType::Timestamp(TimeUnit::Microsecond, _) => {
                Self::Long(array.as_primitive::<TimestampMicrosecondType>().value(row))
            }
            DataType::Decimal128(..) => Self::Decimal(array.as_primitive::<Decimal128Type>().value(row)),
            DataType::Utf8 => Self::Text(array.as_string::<i32>().value(row).to_owned()),
            DataType::Binary => Self::Bytes(array.as_binary::<i32>().value(row).to_owned()),
            other => bail!("cannot partition by values of type {other}"),
        })
    }
}

/// Moves the rows of each partition together, keeping their order. `fields` has an array for each partition field.
pub(super) fn sort(rows: &mut Rows, fields: &[ArrayRef]) -> Result<Runs> {
    ensure!(fields.iter().all(|field| field.len() == rows.len as usize), "a partition transform lost rows");
    let key_at = |row: usize| fields.iter().map(|field| PartitionValue::at(field, row)).collect::<Result<Vec<_>>>();
    if fields.is_empty() || arrow::compute::partition(fields)?.len() == 1 {
        return Ok(vec![(key_at(0)?, 0..rows.len)]);
    }

    let converter = RowConverter::new(fields.iter().map(|field| SortField::new(field.data_type().clone())).collect())?;
    let keys = converter.convert_columns(fields)?;
    let mut numbers = hashbrown::HashMap::new();
    let (mut runs, mut run_of_row) = (Runs::new(), Vec::with_capacity(keys.num_rows()));
    for (row, key) in keys.iter().enumerate() {
        let number = *numbers.entry(key).or_insert(runs.len());
        if number == runs.len() {
            runs.push((key_at(row)?, 0..0));
        }
        runs[number].1.end += 1;
        run_of_row.push(number);
    }

    // Each run starts out empty at its place, and grows as its rows are dealt to it.
    let mut start = 0;
    for (_, range) in &mut runs {
        start += std::mem::replace(range, start..start).end;
    }
    let deal = |number: usize| {
        runs[number].1.end += 1;
        runs[number].1.end - 1
    };
    let new_row: Vec<u32> = run_of_row.into_iter().map(deal).collect();
    if !new_row.is_sorted() {
        rows.slots.values_mut().for_each(|cells| *cells = cells.reordered(&new_row));
    }
    Ok(runs)
}
