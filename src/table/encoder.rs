//! From records to rows.

use std::fmt::Write as _;

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use bumpalo::Bump;

use super::cells::Rows;
use super::lane::{Lane, Misfit};
use super::layout::{Layout, Route};
use super::partition::{self, MINUTE_US};
use super::slot::{Feed, Slot};
use super::write::{Runs, Shape};
use super::{PartitionBy, PartitionConfig, fold_case};
use crate::deliver::{Encoder, Refusal};
use crate::record::{Field, Key, KeyCache, Record, Value, json};

/// More in one record, and its keys are taken for data, such as ids, rather than for names.
const MAX_NEW_KEYS: usize = 50;
const MAX_NAME_IN_REASON: usize = 128;

/// A run of rows, sorted by partition.
#[derive(Default)]
pub struct Chunk {
    pub rows: Rows,
    pub runs: Runs,
    pub shapes: Vec<Shape>,
    pub misfits: Misfits,
}

/// What didn't go into its column.
#[derive(Debug, Default)]
pub struct Misfits {
    /// Rows with something in `_rescued`.
    pub rescued: u64,
    /// Why the first of them has.
    pub example: Option<String>,
    /// Whether a record was refused for want of a required value.
    pub lacked_required: bool,
}

impl Misfits {
    pub fn add(&mut self, other: Self) {
        self.rescued += other.rescued;
        self.lacked_required |= other.lacked_required;
        self.example = self.example.take().or(other.example);
    }
}

pub struct RowEncoder<'a> {
    layout: &'a Layout<'a>,
    routes: KeyCache<Route>,
    /// By slot.
    lanes: Vec<Lane>,
    /// The slots that no top-level key fills.
    fed: Vec<(usize, Feed)>,
    required: Vec<usize>,
    /// Disabled fields that may lie inside others.
    nested_disabled: Vec<&'a str>,
    /// `_raw` and `_error`, if they have no column.
    unparsed_keys: Vec<Key>,
    partition_time: TimeText,
    /// An adopted table's partition column, for the time of the records that have no key of its name.
    adopted_time: Option<usize>,
    row: u32,
    /// The members of this row's `_rescued`, each after one byte of punctuation.
    rescued: Vec<u8>,
    misfits: Misfits,
    arena: Bump,
}

impl<'a> RowEncoder<'a> {
    pub fn new(layout: &'a Layout<'a>) -> Self {
        let slots = layout.slots_from(0);
        let numbered = || slots.iter().enumerate();
        let unparsed_keys = [("_error", Key::ERROR), ("_raw", Key::RAW)];
        let time_column =
            layout.config.partition.time_column().filter(|name| layout.config.columns.get(name).is_none());
        let is_time = |slot: &Slot| slot.feed == Feed::Key && time_column.is_some_and(|name| slot.is_named(name));
        let mut encoder = Self {
            layout,
            routes: KeyCache::new(),
            lanes: Vec::new(),
            fed: numbered()
                .filter(|(_, slot)| slot.feed != Feed::Key)
                .map(|(at, slot)| (at, slot.feed.clone()))
                .collect(),
            required: numbered().filter(|(_, slot)| slot.column.required).map(|(at, _)| at).collect(),
            nested_disabled: layout.config.columns.disabled().filter(|field| field.contains('.')).collect(),
            unparsed_keys: unparsed_keys
                .iter()
                .filter(|(name, _)| layout.is_unmapped(name))
                .map(|pair| pair.1)
                .collect(),
            partition_time: TimeText { minute: i64::MIN, text: String::new() },
            adopted_time: layout.sources.iter().copied().find(|at| is_time(&slots[*at])),
            row: 0,
            rescued: Vec::new(),
            misfits: Misfits::default(),
            arena: Bump::new(),
        };
        encoder.add_lanes();
        encoder
    }

    /// Catches up with the slots that the layout has gained.
    #[cold]
    fn add_lanes(&mut self) {
        for slot in self.layout.slots_from(self.lanes.len()) {
            self.lanes.push(Lane::new(self.lanes.len(), slot, self.layout));
        }
    }

    fn fill_row(&mut self, record: &Record<'_>, arena: &Bump) -> Result<(), Refusal> {
        let mut has_strangers = false;
        let is_edited = |field: &Field<'_>, disabled: &[&str]| !disabled.is_empty() && field.nested().is_some();
        for field in record.entries() {
            let key = field.key();
            match *self.routes.get(record, key, |name| self.layout.route(name)) {
                Route::Column(slot) => {
                    let ready = field.ready().filter(|_| !is_edited(field, &self.nested_disabled));
                    if !ready.zip(self.lanes.get_mut(slot)).is_some_and(|(value, lane)| lane.put_as_is(self.row, value))
                    {
                        self.put_key(slot, key, record.value(key).unwrap_or(Value::Null), record, arena)?;
                    }
                }
                Route::Skip => {}
                _ => has_strangers = true,
            }
        }
        self.fill_fed(record, arena)?;
        if has_strangers {
            self.fill_strangers(record, arena)?;
        }
        if let Some(slot) = self.adopted_time.filter(|slot| !self.lanes[*slot].cells.ends_at(self.row)) {
            let text = self.partition_time.of(record, &self.layout.config.partition);
            // A column of a type that the format doesn't suit is not meant for it.
            _ = self.lanes[slot].put(self.row, Value::Text(text), record, self.layout);
        }
        if !self.unparsed_keys.is_empty() && record.value(Key::ERROR).is_some() {
            self.rescue_unparsed(record)?;
        }
        if let (Some(slot), Some(opening)) = (self.layout.rescued, self.rescued.first_mut()) {
            *opening = b'{';
            self.rescued.push(b'}');
            self.lanes[slot].cells.push_bytes(self.row, &self.rescued);
        }
        self.fill_required()
    }

    fn put_key(
        &mut self,
        slot: usize,
        key: Key,
        value: Value<'_>,
        record: &Record<'_>,
        arena: &Bump,
    ) -> Result<(), Refusal> {
        if slot >= self.lanes.len() {
            self.add_lanes();
        }
        let value = match value {
            Value::Json(_) => without_disabled(&self.nested_disabled, record.name(key), value, arena),
            _ => value,
        };
        match self.lanes[slot].put(self.row, value, record, self.layout) {
            Ok(()) => Ok(()),
            Err(misfit) => self.mismatch(record.name(key), value, misfit),
        }
    }

    fn fill_fed(&mut self, record: &Record<'_>, arena: &Bump) -> Result<(), Refusal> {
        for at in 0..self.fed.len() {
            let (slot, feed) = &self.fed[at];
            let value = match feed {
                Feed::Time if self.lanes[*slot].put_as_is(self.row, &Value::Time(record.time_us())) => continue,
                Feed::Time => Value::Time(record.time_us()),
                Feed::Received => Value::Time(record.received_us()),
                Feed::Path(path) => {
                    let value = record.get(path).unwrap_or(Value::Null);
                    without_disabled(&self.nested_disabled, path.as_str(), value, arena)
                }
                Feed::PartitionTime => {
                    let text = self.partition_time.of(record, &self.layout.config.partition);
                    if self.lanes[*slot].put(self.row, Value::Text(text), record, self.layout).is_err() {
                        return Err(Refusal("the time in `partition.format` doesn't fit the partition column".into()));
                    }
                    continue;
                }
                Feed::Key | Feed::Rescued => continue,
            };
            let lane = &mut self.lanes[*slot];
            if let Err(misfit) = lane.put(self.row, value, record, self.layout) {
                let name = arena.alloc_str(&lane.name);
                self.mismatch(name, value, misfit)?;
            }
        }
        Ok(())
    }

    /// Places the keys that are not the exact name of a column.
    fn fill_strangers(&mut self, record: &Record<'_>, arena: &Bump) -> Result<(), Refusal> {
        let mut strangers = bumpalo::collections::Vec::new_in(arena);
        let mut new_keys = 0;
        for (key, value) in record.fields().filter(|(_, value)| *value != Value::Null) {
            let route = self.routes.get(record, key, |name| self.layout.route(name));
            if matches!(route, Route::Column(_) | Route::Skip) {
                continue;
            }
            if *route == Route::New {
                // Another thread, or another spelling, may have brought it in.
                *route = self.layout.route(record.name(key));
                new_keys += usize::from(*route == Route::New && !key.is_system());
            }
            strangers.push((key, value, *route));
        }
        let is_flood = new_keys > MAX_NEW_KEYS && !self.layout.is_new;
        for (key, value, mut route) in strangers {
            let name = record.name(key);
            if route == Route::New && (!is_flood || key.is_system()) {
                route = self.layout.admit(name);
                *self.routes.get(record, key, |_| route) = route;
            }
            let cause = match route {
                Route::Column(slot) | Route::Variant(slot) => {
                    self.put_key(slot, key, value, record, arena)?;
                    continue;
                }
                Route::Skip => continue,
                Route::New if self.layout.rescued.is_none() => {
                    return Err(Refusal(format!("the record has more than {MAX_NEW_KEYS} new keys")));
                }
                Route::New => "is one of more than 50 new keys in a record",
                Route::Homeless(cause) => cause,
            };
            self.mismatch(name, without_disabled(&self.nested_disabled, name, value, arena), Misfit::Other(cause))?;
        }
        Ok(())
    }

    /// With fixed columns, a line that didn't parse would otherwise leave nothing but a row of NULLs.
    #[cold]
    fn rescue_unparsed(&mut self, record: &Record<'_>) -> Result<(), Refusal> {
        for at in 0..self.unparsed_keys.len() {
            let key = self.unparsed_keys[at];
            if let Some(value) = record.value(key) {
                self.mismatch(record.name(key), value, Misfit::Other("of a record that didn't parse has no column"))?;
            }
        }
        Ok(())
    }

    fn fill_required(&mut self) -> Result<(), Refusal> {
        for slot in &self.required {
            let lane = &mut self.lanes[*slot];
            if !lane.cells.ends_at(self.row) {
                lane.put_fallback(self.row, self.layout.now_us);
            }
            if !lane.cells.ends_at(self.row) {
                self.misfits.lacked_required = true;
                return Err(Refusal(format!("no {} for the required column `{}`", lane.shape.kind, lane.name)));
            }
        }
        Ok(())
    }

    #[cold]
    fn mismatch(&mut self, name: &str, value: Value<'_>, misfit: Misfit) -> Result<(), Refusal> {
        let reason = || format!("`{}` {misfit}", name[..name.floor_char_boundary(MAX_NAME_IN_REASON)].escape_debug());
        if self.layout.rescued.is_none() {
            return Err(Refusal(reason()));
        }
        self.misfits.example.get_or_insert_with(reason);
        self.rescued.push(b',');
        json::write_string(name, &mut self.rescued);
        self.rescued.push(b':');
        match value {
            Value::Bytes(bytes) => {
                self.rescued.extend(format!(r#"{{"base64":"{}"}}"#, BASE64_STANDARD.encode(bytes)).into_bytes());
            }
            other => other.write_json(&mut self.rescued),
        }
        Ok(())
    }
}

impl Encoder for RowEncoder<'_> {
    type Chunk = Chunk;

    fn push(&mut self, record: &Record<'_>) -> Result<(), Refusal> {
        self.rescued.clear();
        let mut arena = std::mem::take(&mut self.arena);
        let filled = self.fill_row(record, &arena);
        arena.reset();
        self.arena = arena;
        filled.inspect_err(|_| self.lanes.iter_mut().for_each(|lane| lane.cells.undo(self.row)))?;
        self.misfits.rescued += u64::from(!self.rescued.is_empty());
        self.row += 1;
        Ok(())
    }

    fn take(&mut self) -> Result<Chunk> {
        let mut chunk = Chunk { misfits: std::mem::take(&mut self.misfits), ..Chunk::default() };
        chunk.rows.len = std::mem::take(&mut self.row);
        if chunk.rows.len == 0 {
            return Ok(chunk);
        }
        let mut fields = Vec::new();
        for (field, slot) in self.layout.sources.iter().enumerate() {
            let lane = &self.lanes[*slot];
            let values = lane.cells.clone().into_array(lane.shape.kind, chunk.rows.len as usize)?;
            fields.push(self.layout.partitioner.transform(field, values)?);
        }
        for lane in self.lanes.iter_mut().filter(|lane| !lane.cells.is_empty()) {
            let cells = lane.cells.take();
            if !self.layout.is_in_path(lane.shape.slot) {
                chunk.rows.slots.insert(lane.shape.slot, cells);
                chunk.shapes.push(lane.shape);
            }
        }
        chunk.runs = partition::sort(&mut chunk.rows, &fields)?;
        Ok(chunk)
    }
}

/// `value`, which is that of the field `name`, less the disabled fields inside it.
#[inline]
fn without_disabled<'v>(disabled: &[&str], name: &str, value: Value<'v>, arena: &'v Bump) -> Value<'v> {
    let Value::Json(text) = value else { return value };
    // Every spelling of a key goes to the same column.
    let inner = disabled.iter().filter_map(|field| {
        let (outer, inner) = field.split_at_checked(name.len())?;
        inner.strip_prefix('.').filter(|_| outer == name || fold_case(outer) == fold_case(name))
    });
    Value::Json(inner.fold(text, |text, path| json::edit(text, path, arena, &mut |_| None)))
}

/// The partition's text for a time, worked out once a minute.
struct TimeText {
    minute: i64,
    text: String,
}

impl TimeText {
    #[inline]
    fn of(&mut self, record: &Record<'_>, partition: &PartitionConfig) -> &str {
        let time_us = if partition.by == PartitionBy::Received { record.received_us() } else { record.time_us() };
        let minute = time_us.div_euclid(MINUTE_US);
        if std::mem::replace(&mut self.minute, minute) != minute {
            self.text.clear();
            // The format was tried when the config was read.
            let _ = write!(self.text, "{}", partition.format.display(time_us, &partition.timezone));
        }
        &self.text
    }
}
