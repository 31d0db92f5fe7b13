//! The record view: interned keys and values that borrow from a block.
//!
//! Text that is not in the block (an unescaped string, a rendered template) lives in an arena that is
//! reset between runs of records, so the steady state allocates nothing.

pub mod decode;
pub mod json;
mod kept;
mod keys;
mod output;
mod path;
mod piece;
mod stage;
mod value;
mod workspace;

use bumpalo::Bump;
use bumpalo::collections::{String as ArenaString, Vec as ArenaVec};
use shipq_storage::{Block, Origin, RecordId};

pub use decode::{Failure, Format, OnError};
pub(crate) use kept::Kept;
pub use keys::{Key, KeyCache, Keys};
pub(crate) use path::Root;
pub use path::{Ambient, FieldPath};
pub use piece::FilePiece;
pub(crate) use stage::Mark;
pub use value::{Field, Value};
pub(crate) use value::{Spelling, unescape_in};
pub(crate) use workspace::Workspace;

/// One record, valid until the next one of its block is loaded. No two of its fields share a key.
pub struct Record<'a> {
    block: &'a Block,
    index: usize,
    ambient: &'a Ambient,
    arena: &'a Bump,
    keys: &'a mut Keys,
    /// A removed field stays as a hole, so that positions hold.
    fields: ArenaVec<'a, Field<'a>>,
    head: Head<'a>,
    state: State<'a>,
}

/// The leading fields that all records of a block share, and their JSON.
#[derive(Clone, Copy)]
struct Head<'a> {
    fields: &'a [Field<'a>],
    json: &'a [u8],
}

#[derive(Clone, Copy, Default)]
struct State<'a> {
    time_us: i64,
    received_us: i64,
    id: Option<RecordId>,
    part: Option<u32>,
    head_changed: bool,
    verbatim: Option<Verbatim<'a>>,
    /// The field in which the source put the record's text.
    text_key: Key,
    /// That text as it came, unless processors have made it unfit to ship.
    original: Option<Value<'a>>,
    /// `_error` is there only because a parser failed on this field, and another may yet succeed.
    unparsed: Option<Key>,
    kept: &'a [Kept<'a>],
    /// The last position at which a parsed field gave way to another with its key, once a text is kept.
    last_replaced: usize,
}

/// A run of fields that are still exactly the members of a parsed JSON object, and so are written by one copy.
#[derive(Clone, Copy)]
struct Verbatim<'a> {
    start: usize,
    end: usize,
    members: &'a str,
}

/// A record's content at one moment.
#[derive(Clone, Copy)]
pub(crate) struct Snapshot<'a> {
    fields: &'a [Field<'a>],
    state: State<'a>,
}

/// Reading.
impl<'a> Record<'a> {
    /// The id that an earlier shipq gave the record, or else its own.
    pub fn id(&self) -> RecordId {
        let own = self.queue_id();
        match self.state.id.filter(|given| given.part.is_none() || self.state.part.is_none()) {
            // A rewind here makes it a new record too. These count in thousands, apart from the earlier shipq's.
            Some(given) => {
                let rewinds = given.rewinds.wrapping_add(own.rewinds.wrapping_mul(1000));
                RecordId { part: given.part.or(self.state.part), rewinds, ..given }
            }
            None => own,
        }
    }

    /// The id that the record has from its place in this queue.
    pub fn queue_id(&self) -> RecordId {
        let id = self.block.id(self.index);
        RecordId { part: self.state.part.or(id.part), ..id }
    }

    pub fn origin(&self) -> &'a Origin {
        &self.block.origin
    }

    /// The bytes in the queue, whatever processors have removed or masked. Outputs want [`Self::write_text`].
    pub fn raw(&self) -> &'a [u8] {
        self.block.raw(self.index)
    }

    /// About how many bytes its names and values take.
    pub fn size(&self) -> usize {
        let size = |value| match value {
            Value::Text(text) | Value::Json(text) | Value::Number(text) => text.len(),
            Value::Bytes(bytes) => bytes.len(),
            _ => 8,
        };
        self.fields().map(|(key, value)| self.name(key).len() + size(value)).sum()
    }

    /// Which sibling of a split record this is.
    pub fn part(&self) -> Option<u32> {
        self.state.part
    }

    /// The event time, even if the `_time` field was dropped.
    #[inline]
    pub fn time_us(&self) -> i64 {
        self.state.time_us
    }

    #[inline]
    pub fn received_us(&self) -> i64 {
        self.state.received_us
    }

    #[inline]
    pub fn fields(&self) -> impl Iterator<Item = (Key, Value<'a>)> {
        self.entries().map(|field| (field.key, field.value(self.arena)))
    }

    /// The fields with their strings still escaped: the cheaper form for an encoder that writes JSON.
    #[inline]
    pub fn entries(&self) -> impl Iterator<Item = &Field<'a>> {
        self.fields.iter().filter(|field| field.key != Key::REMOVED)
    }

    #[inline]
    pub fn name(&self, key: Key) -> &str {
        self.keys.name(key)
    }

    #[inline]
    pub fn value(&self, key: Key) -> Option<Value<'a>> {
        self.position(key).map(|at| self.fields[at].value(self.arena))
    }

    /// Any value as text: strings bare, times in RFC 3339, the rest as JSON.
    #[inline]
    pub fn text_of(&self, value: Value<'a>) -> &'a str {
        value.to_text(self.arena)
    }

    /// `_raw`, or `message` where the source puts its text there.
    pub fn text_key(&self) -> Key {
        self.state.text_key
    }

    /// Where a field lies among the others. Later fields lie further on, and none ever moves.
    #[inline]
    pub(crate) fn position(&self, key: Key) -> Option<usize> {
        let at = self.keys.hint(key);
        self.fields.get(at).filter(|field| field.key == key).map(|_| at)
    }
}

/// Writing, for decoders and processors.
impl<'a> Record<'a> {
    /// The key for a field name. One of `_time`, `_raw` and the like gives that very field.
    #[inline]
    pub fn key(&mut self, name: &str) -> Key {
        self.keys.intern(name)
    }

    /// Adds or replaces a field.
    #[inline]
    pub fn set(&mut self, key: Key, value: Value<'a>) {
        self.put(Field::new(key, value));
    }

    pub fn set_named(&mut self, name: &str, value: Value<'a>) {
        let key = self.key(name);
        self.set(key, value);
    }

    /// Sets the field that holds the record's text, which parsers read by default and text outputs write.
    #[inline]
    pub fn set_text(&mut self, key: Key, value: Value<'a>) {
        self.set(key, value);
        self.state.text_key = key;
        self.state.original = Some(value);
    }

    #[inline]
    pub fn set_time(&mut self, time_us: i64) {
        self.state.time_us = time_us;
        if let Some(at) = self.position(Key::TIME) {
            self.fields[at] = Field::new(Key::TIME, Value::Time(time_us));
        }
    }

    /// Sets `_error`, unless it already tells of an earlier cause.
    pub fn set_error(&mut self, error: impl std::fmt::Display) {
        if self.position(Key::ERROR).is_none() {
            self.set(Key::ERROR, Value::Text(self.format(error)));
        }
    }

    #[inline]
    pub fn remove(&mut self, key: Key) {
        if let Some(at) = self.position(key) {
            self.touch(at);
            self.fields[at].key = Key::REMOVED;
        }
    }

    /// Keeps the fields for which `keep` holds. It is also given the keys, to name them.
    pub(crate) fn retain(&mut self, mut keep: impl FnMut(&Keys, Key) -> bool) {
        for at in 0..self.fields.len() {
            let key = self.fields[at].key;
            if key != Key::REMOVED && !keep(self.keys, key) {
                self.touch(at);
                self.fields[at].key = Key::REMOVED;
            }
        }
    }

    /// An empty string whose `into_bump_str` lives as long as the record.
    #[inline]
    pub fn string(&self, capacity: usize) -> ArenaString<'a> {
        ArenaString::with_capacity_in(capacity, self.arena)
    }

    /// Prints into text that lives as long as the record.
    pub fn format(&self, text: impl std::fmt::Display) -> &'a str {
        bumpalo::format!(in self.arena, "{}", text).into_bump_str()
    }

    #[inline]
    fn put(&mut self, field: Field<'a>) {
        match self.position(field.key) {
            Some(at) => {
                self.touch(at);
                self.fields[at] = field;
            }
            None => {
                self.keys.set_hint(field.key, self.fields.len());
                self.fields.push(field);
            }
        }
    }

    /// Notes that cached JSON no longer covers the field at `at`.
    #[inline]
    fn touch(&mut self, at: usize) {
        if at < self.head.fields.len() {
            self.state.head_changed = true;
        } else if self.state.verbatim.is_some_and(|run| (run.start..run.end).contains(&at)) {
            self.state.verbatim = None;
        }
    }

    /// Gives a field another key, in its place. A field that had that key is replaced.
    pub(crate) fn rename(&mut self, from: Key, to: Key) {
        if let Some(at) = self.position(from).filter(|_| from != to) {
            self.remove(to);
            self.touch(at);
            self.fields[at].key = to;
            self.keys.set_hint(to, at);
        }
    }

    pub(crate) fn arena(&self) -> &'a Bump {
        self.arena
    }

    /// Takes the id of another dead letter of the block that holds the same record.
    pub(crate) fn stand_for(&mut self, index: usize) {
        self.index = index;
    }

    pub(crate) fn set_part(&mut self, part: u32) {
        self.state.part = Some(part);
    }

    /// Stops text outputs from falling back on the text as it came.
    pub(crate) fn forget_original(&mut self) {
        self.state.original = None;
    }

    pub(crate) fn snapshot(&self) -> Snapshot<'a> {
        Snapshot { fields: self.arena.alloc_slice_copy(&self.fields), state: self.state }
    }

    pub(crate) fn restore(&mut self, snapshot: Snapshot<'a>) {
        self.state = snapshot.state;
        self.refill(snapshot.fields);
    }

    fn refill(&mut self, fields: &[Field<'a>]) {
        self.fields.clear();
        self.fields.extend_from_slice_copy(fields);
        for (at, field) in fields.iter().enumerate().filter(|(_, field)| field.key != Key::REMOVED) {
            self.keys.set_hint(field.key, at);
        }
    }
}
