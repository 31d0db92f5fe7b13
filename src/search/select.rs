//! The tests that are made on whole arrays.

use anyhow::{Context, Result};
use arrow::array::{Array, AsArray, RecordBatch, TimestampMicrosecondArray};
use arrow::datatypes::{DataType, TimeUnit};
use regex::bytes::Regex;

use super::Query;
use super::row::{ValueWriter, is_nested};
use crate::record::json;

/// They say where a record was collected: the name of a log file would match its every line.
const ORIGIN_COLUMNS: [&str; 2] = ["_path", "_host"];

pub fn as_micros(array: &dyn Array) -> Result<TimestampMicrosecondArray> {
    Ok(arrow::compute::cast(array, &DataType::Timestamp(TimeUnit::Microsecond, None))?.as_primitive().clone())
}

/// The rows whose time is wanted.
pub fn by_time(batch: &RecordBatch, column: &str, query: &Query) -> Result<Vec<usize>> {
    if !query.is_timed() {
        return Ok((0..batch.num_rows()).collect());
    }
    let times =
        batch.column_by_name(column).with_context(|| format!("there is no column `{column}` to tell times by"))?;
    let times = as_micros(times)?;
    let wanted = |row: &usize| times.is_valid(*row) && query.overlaps(times.value(*row), times.value(*row));
    Ok((0..batch.num_rows()).filter(wanted).collect())
}

/// Those of `rows` that have `text` in a string or a number, at any depth.
pub fn by_text(
    batch: &RecordBatch,
    mut rows: Vec<usize>,
    text: &Regex,
    unsearched: Option<&str>,
) -> Result<Vec<usize>> {
    let could_be_number = text.as_str().bytes().all(|byte| byte.is_ascii_digit() || b"\\.-".contains(&byte));
    let mut found = vec![false; batch.num_rows()];
    let mut printed = Vec::new();
    for (field, array) in batch.schema_ref().fields().iter().zip(batch.columns()) {
        if ORIGIN_COLUMNS.contains(&field.name().as_str()) || unsearched == Some(field.name()) {
            continue;
        }
        let present = rows.iter().copied().filter(|row| array.is_valid(*row));
        if let Some(strings) = array.as_string_opt::<i32>() {
            // One pass over all the values rules most columns out.
            if text.is_match(strings.value_data()) || memchr::memchr(b'\\', strings.value_data()).is_some() {
                present.for_each(|row| found[row] = found[row] || holds(strings.value(row), text));
            }
        } else if let Some(bytes) = array.as_binary_opt::<i32>() {
            present.for_each(|row| found[row] = found[row] || text.is_match(bytes.value(row)));
        } else if field.data_type().is_nested() || (could_be_number && field.data_type().is_numeric()) {
            let writer = ValueWriter::new(array)?;
            for row in present {
                printed.clear();
                writer.write(row, &mut printed)?;
                found[row] |= holds(str::from_utf8(&printed)?, text);
            }
        }
    }
    rows.retain(|row| found[*row]);
    Ok(rows)
}

/// Nested JSON is stored as it was written, so `Zoë` may be spelled `Zo\u00eb` in it.
fn holds(value: &str, text: &Regex) -> bool {
    let unescaped = || {
        let mut plain = String::with_capacity(value.len());
        json::unescape(value, |part| plain.push_str(part));
        plain
    };
    text.is_match(value.as_bytes())
        || (value.contains('\\') && is_nested(value) && text.is_match(unescaped().as_bytes()))
}
