//! A row as a JSON object.

use std::io::Write;

use anyhow::Result;
use arrow::array::{Array, ArrayRef, AsArray, BinaryArray, StringArray, TimestampMicrosecondArray};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{DataType, Fields};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use serde_json::value::RawValue;

use super::select::as_micros;
use crate::record::{Value, json};

/// They hold a record's text, which stays text even if it looks like JSON.
const TEXT_COLUMNS: [&str; 3] = ["_raw", "raw", "message"];
static FORMAT: FormatOptions<'static> = FormatOptions::new();

enum Values<'a> {
    Text(&'a StringArray),
    /// Objects and arrays are stored as their text, and come back as what they were.
    TextOrNested(&'a StringArray),
    Bytes(&'a BinaryArray),
    Times(TimestampMicrosecondArray),
    Bare(ArrayFormatter<'a>),
    Quoted(ArrayFormatter<'a>),
    Struct(RowWriter<'a>),
    List(&'a OffsetBuffer<i32>, Box<ValueWriter<'a>>),
    /// With its keys and its values.
    Map(&'a OffsetBuffer<i32>, ArrayFormatter<'a>, Box<ValueWriter<'a>>),
}

/// Writes the columns of a batch, or the members of a struct.
pub struct RowWriter<'a> {
    columns: Vec<(&'a str, ValueWriter<'a>)>,
}

impl<'a> RowWriter<'a> {
    pub fn new(fields: &'a Fields, arrays: &'a [ArrayRef]) -> Result<Self> {
        let mut columns = Vec::new();
        for (field, array) in fields.iter().zip(arrays) {
            let name = field.name().as_str();
            let writer = match array.as_string_opt().filter(|_| TEXT_COLUMNS.contains(&name)) {
                Some(texts) => ValueWriter { array, values: Values::Text(texts) },
                None => ValueWriter::new(array)?,
            };
            columns.push((name, writer));
        }
        Ok(Self { columns })
    }

    /// NULLs are left out, as the fields were.
    pub fn write(&self, row: usize, out: &mut Vec<u8>) -> Result<()> {
        let present = self.columns.iter().filter(|(_, writer)| !writer.is_null(row));
        write_between(*b"{}", present, out, |(name, writer), out| writer.write_member(name, row, out))
    }
}

/// Writes the values of one array.
pub struct ValueWriter<'a> {
    array: &'a ArrayRef,
    values: Values<'a>,
}

impl<'a> ValueWriter<'a> {
    pub fn new(array: &'a ArrayRef) -> Result<Self> {
        let formatter = |array: &'a ArrayRef| ArrayFormatter::try_new(array, &FORMAT);
        let values = match array.data_type() {
            DataType::Utf8 => Values::TextOrNested(array.as_string()),
            DataType::Binary => Values::Bytes(array.as_binary()),
            DataType::Timestamp(..) => Values::Times(as_micros(array)?),
            DataType::Struct(fields) => Values::Struct(RowWriter::new(fields, array.as_struct().columns())?),
            DataType::List(_) => {
                let list = array.as_list();
                Values::List(list.offsets(), Self::new(list.values())?.into())
            }
            DataType::Map(..) => {
                let map = array.as_map();
                Values::Map(map.offsets(), formatter(map.keys())?, Self::new(map.values())?.into())
            }
            kind if kind.is_numeric() || *kind == DataType::Boolean => Values::Bare(formatter(array)?),
            _ => Values::Quoted(formatter(array)?),
        };
        Ok(Self { array, values })
    }

    fn is_null(&self, row: usize) -> bool {
        match &self.values {
            // A time too far off for microseconds has become NULL.
            Values::Times(times) => times.is_null(row),
            _ => self.array.is_null(row) || self.array.data_type().is_null(),
        }
    }

    fn write_member(&self, name: &str, row: usize, out: &mut Vec<u8>) -> Result<()> {
        json::write_string(name, out);
        out.push(b':');
        self.write(row, out)
    }

    pub fn write(&self, row: usize, out: &mut Vec<u8>) -> Result<()> {
        let items = |offsets: &OffsetBuffer<i32>| offsets[row] as usize..offsets[row + 1] as usize;
        match &self.values {
            _ if self.is_null(row) => out.extend(b"null"),
            Values::TextOrNested(array) if is_nested(array.value(row)) => out.extend(array.value(row).as_bytes()),
            Values::Text(array) | Values::TextOrNested(array) => json::write_string(array.value(row), out),
            Values::Bytes(array) => Value::Bytes(array.value(row)).write_json(out),
            Values::Times(array) => Value::Time(array.value(row)).write_json(out),
            Values::Quoted(formatter) => json::write_string(&formatter.value(row).try_to_string()?, out),
            Values::Bare(formatter) => {
                let start = out.len();
                write!(out, "{}", formatter.value(row))?;
                // JSON has no such numbers, and another writer's files may.
                if out.ends_with(b"NaN") || out.ends_with(b"inf") {
                    out.insert(start, b'"');
                    out.push(b'"');
                }
            }
            Values::Struct(members) => members.write(row, out)?,
            Values::List(offsets, values) => {
                write_between(*b"[]", items(offsets), out, |at, out| values.write(at, out))?
            }
            Values::Map(offsets, keys, values) => write_between(*b"{}", items(offsets), out, |at, out| {
                values.write_member(&keys.value(at).try_to_string()?, at, out)
            })?,
        }
        Ok(())
    }
}

fn write_between<T>(
    [opening, closing]: [u8; 2],
    items: impl Iterator<Item = T>,
    out: &mut Vec<u8>,
    write: impl Fn(T, &mut Vec<u8>) -> Result<()>,
) -> Result<()> {
    out.push(opening);
    for (index, item) in items.enumerate() {
        out.extend((index > 0).then_some(b','));
        write(item, out)?;
    }
    out.push(closing);
    Ok(())
}

/// Whether the text is a JSON object or array that a row can hold as it is.
pub fn is_nested(text: &str) -> bool {
    let openings = || text.bytes().filter(|byte| matches!(byte, b'{' | b'[')).count();
    text.starts_with(['{', '['])
        && !text.contains(['\n', '\r'])
        && serde_json::from_str::<&RawValue>(text).is_ok()
        && (openings() < json::MAX_DEPTH as usize - 1
            || serde_json::from_str::<serde_json::Value>(&format!("[[{text}]]")).is_ok())
}
