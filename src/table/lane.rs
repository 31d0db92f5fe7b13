//! One column as one encoder thread fills it.

use std::fmt;

use super::ColumnType;
use super::cells::Cells;
use super::config::Fallback;
use super::convert::{self, Fit, Strictness};
use super::layout::Layout;
use super::slot::{Slot, Standing};
use super::write::Shape;
use crate::record::{Record, Value};

/// Why a value is not in a column. It reads on from the field's name.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Misfit {
    Type(ColumnType),
    Other(&'static str),
}

impl fmt::Display for Misfit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Type(kind) => write!(f, "has a value that doesn't fit its column ({kind})"),
            Self::Other(cause) => f.write_str(cause),
        }
    }
}

/// What a lane has yet to tell the layout about an inferred column.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Watch {
    Nothing,
    FirstValue,
    Fraction,
}

pub struct Lane {
    pub cells: Cells,
    pub shape: Shape,
    pub name: String,
    strictness: Strictness,
    watch: Watch,
    is_source: bool,
    fallback: Option<Fallback>,
}

impl Lane {
    pub fn new(index: usize, slot: Slot, layout: &Layout<'_>) -> Self {
        let Slot { column, standing, fallback, declared, .. } = slot;
        Self {
            cells: Cells::new(column.kind),
            shape: Shape { slot: index, kind: column.kind, required: column.required },
            name: column.name,
            strictness: if declared { Strictness::Declared } else { Strictness::Inferred },
            watch: if matches!(standing, Standing::Inferred { .. }) { Watch::FirstValue } else { Watch::Nothing },
            is_source: layout.sources.contains(&index),
            fallback,
        }
    }

    /// The usual case of [`Self::put`], in which there is nothing to convert or check. Tells whether this was one.
    #[inline(always)]
    pub fn put_as_is(&mut self, row: u32, value: &Value<'_>) -> bool {
        self.watch != Watch::FirstValue
            && !self.is_source
            && !self.cells.ends_at(row)
            && convert::append_as_is(&mut self.cells, row, value, self.shape.kind)
    }

    /// Gives `row` the value, or else the fallback. After an error the row may hold a near value.
    pub fn put(&mut self, row: u32, value: Value<'_>, record: &Record<'_>, layout: &Layout<'_>) -> Result<(), Misfit> {
        match (value, self.watch) {
            (Value::Null, _) => return Ok(()),
            (_, Watch::FirstValue) | (Value::Number(_), Watch::Fraction) => self.observe(value, record, layout),
            _ => {}
        }
        if self.cells.ends_at(row) {
            return Err(Misfit::Other("differs only in case from another key of the record"));
        }
        match convert::append(&mut self.cells, row, value, self.shape.kind, self.strictness) {
            Fit::Exact if !self.is_source => Ok(()),
            fit => self.settle(row, fit, layout),
        }
    }

    #[cold]
    fn observe(&mut self, value: Value<'_>, record: &Record<'_>, layout: &Layout<'_>) {
        let kind = layout.observe(self.shape.slot, convert::infer(value), record.id().record);
        if kind != self.shape.kind {
            // Either there are no cells yet, or the layout is stale and they are of no use.
            (self.shape.kind, self.cells) = (kind, Cells::new(kind));
        }
        self.watch = if kind == ColumnType::Long { Watch::Fraction } else { Watch::Nothing };
    }

    fn settle(&mut self, row: u32, fit: Fit, layout: &Layout<'_>) -> Result<(), Misfit> {
        let is_text = matches!(self.shape.kind, ColumnType::String | ColumnType::Binary);
        let misfit = if fit != Fit::None
            && self.is_source
            && is_text
            && !layout.partitioner.accepts(&self.name, self.cells.last_value())
        {
            self.cells.undo(row);
            Misfit::Other("has a value that cannot name a partition")
        } else if fit == Fit::Exact {
            return Ok(());
        } else {
            Misfit::Type(self.shape.kind)
        };
        if self.put_fallback(row, layout.now_us) { Ok(()) } else { Err(misfit) }
    }

    /// Whether there is a fallback that suits the column.
    pub fn put_fallback(&mut self, row: u32, now_us: i64) -> bool {
        let Some(value) = self.fallback.as_ref().map(|fallback| fallback.value(now_us)) else { return false };
        self.cells.undo(row);
        value == Value::Null
            || convert::append(&mut self.cells, row, value, self.shape.kind, Strictness::Declared) != Fit::None
    }
}
