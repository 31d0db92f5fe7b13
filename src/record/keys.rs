//! Field names, interned to small numbers.

use std::hash::BuildHasher;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};

use hashbrown::HashTable;

use super::{Record, json};

/// Input with ever new keys must not grow the table without bound: past either limit it starts again.
const MAX_KEYS: usize = 16_384;
const MAX_NAME_BYTES: usize = 2 << 20;

const SYSTEM_NAMES: [&str; 6] = ["_raw", "_time", "_received", "_host", "_path", "_error"];
/// What a parsed key gets in front when its name is taken.
const STAND_IN_PREFIX: &str = "_parsed";

/// A field name. Apart from the constants, it means something only to the record that it came from.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Key(u32);

impl Key {
    pub const RAW: Key = Key(0);
    pub const TIME: Key = Key(1);
    pub const RECEIVED: Key = Key(2);
    pub const HOST: Key = Key(3);
    pub const PATH: Key = Key(4);
    pub const ERROR: Key = Key(5);
    pub const MESSAGE: Key = Key(6);
    pub(super) const REMOVED: Key = Key(u32::MAX);

    /// Whether this is `_raw`, `_time`, `_received`, `_host`, `_path` or `_error`.
    #[inline]
    pub fn is_system(self) -> bool {
        self.index() < SYSTEM_NAMES.len()
    }

    pub fn is_system_name(name: &str) -> bool {
        SYSTEM_NAMES.contains(&name)
    }

    #[inline]
    fn index(self) -> usize {
        self.0 as usize
    }
}

#[derive(Clone)]
struct Entry {
    /// The first 16 bytes of `"name":`, and a mask over those in use.
    lead: u128,
    lead_mask: u128,
    /// `name` and then `,"name":` lie at `start` in the table's text.
    start: usize,
    name_len: u32,
    json_len: u32,
    /// The key that followed this one in the last JSON object.
    next: Key,
    /// Where the field last lay in a record. It is checked before it is believed, so it never needs clearing.
    hint: u32,
    reserved: bool,
}

/// The table of names.
#[derive(Clone)]
pub struct Keys {
    by_name: HashTable<Key>,
    entries: Vec<Entry>,
    text: String,
    generation: u64,
}

pub(super) fn hash_name(name: &str) -> u64 {
    static STATE: LazyLock<foldhash::fast::RandomState> = LazyLock::new(Default::default);
    STATE.hash_one(name.as_bytes())
}

impl Default for Keys {
    fn default() -> Self {
        let mut keys = Self { by_name: HashTable::new(), entries: Vec::new(), text: String::new(), generation: 0 };
        for name in SYSTEM_NAMES.into_iter().chain(["message"]) {
            keys.intern(name);
        }
        keys
    }
}

impl Keys {
    /// A copy that goes its own way, and that no [`KeyCache`] takes for another.
    pub(super) fn fork(&self) -> Self {
        static GENERATION: AtomicU64 = AtomicU64::new(1);
        Self { generation: GENERATION.fetch_add(1, Ordering::Relaxed), ..self.clone() }
    }

    pub(super) fn is_crowded(&self, fixed: &Keys) -> bool {
        self.entries.len() > fixed.entries.len() + MAX_KEYS || self.text.len() > fixed.text.len() + MAX_NAME_BYTES
    }

    #[inline]
    pub fn intern(&mut self, name: &str) -> Key {
        let hash = hash_name(name);
        self.find(name, hash).unwrap_or_else(|| self.insert(name, hash))
    }

    #[inline]
    pub(super) fn find(&self, name: &str, hash: u64) -> Option<Key> {
        let same = |key: &Key| {
            let entry = &self.entries[key.index()];
            entry.name_len as usize == name.len() && self.text.as_bytes()[entry.start..].starts_with(name.as_bytes())
        };
        self.by_name.find(hash, same).copied()
    }

    #[cold]
    fn insert(&mut self, name: &str, hash: u64) -> Key {
        let key = Key(self.entries.len() as u32);
        let start = self.text.len();
        self.text.push_str(name);
        self.text.push_str(",\"");
        json::escape(name, |piece| self.text.push_str(piece));
        self.text.push_str("\":");
        let json = &self.text.as_bytes()[start + name.len()..];
        let (mut lead, mut lead_mask) = ([0; 16], [0; 16]);
        let used = (json.len() - 1).min(16);
        lead[..used].copy_from_slice(&json[1..=used]);
        lead_mask[..used].fill(0xff);
        self.entries.push(Entry {
            lead: u128::from_ne_bytes(lead),
            lead_mask: u128::from_ne_bytes(lead_mask),
            start,
            name_len: name.len() as u32,
            json_len: json.len() as u32,
            next: Key::RAW,
            hint: 0,
            // Stand-ins are reserved too, or `_time` and `_parsed_time` in one input would meet.
            reserved: Key::is_system_name(name.trim_start_matches(STAND_IN_PREFIX)),
        });
        let (entries, text) = (&self.entries, &self.text);
        self.by_name.insert_unique(hash, key, |key| hash_name(entries[key.index()].name(text)));
        key
    }

    #[inline]
    pub fn name(&self, key: Key) -> &str {
        self.entries[key.index()].name(&self.text)
    }

    /// `,"name":`
    #[inline]
    pub(super) fn json(&self, key: Key) -> &[u8] {
        let entry = &self.entries[key.index()];
        let start = entry.start + entry.name_len as usize;
        &self.text.as_bytes()[start..start + entry.json_len as usize]
    }

    /// If `input` starts with `"name":` of the key that followed `previous` last time, that key and the bytes it takes.
    #[inline]
    pub(super) fn predict(&self, previous: Key, input: &[u8]) -> Option<(Key, usize)> {
        let key = self.entries[previous.index()].next;
        let entry = &self.entries[key.index()];
        let len = entry.json_len as usize - 1;
        let hit = match input.first_chunk::<16>() {
            Some(lead) if u128::from_ne_bytes(*lead) & entry.lead_mask != entry.lead => false,
            Some(_) if len <= 16 => true,
            _ => input.starts_with(&self.json(key)[1..]),
        };
        hit.then_some((key, len))
    }

    #[inline]
    pub(super) fn learn(&mut self, previous: Key, next: Key) {
        self.entries[previous.index()].next = next;
    }

    #[inline]
    pub(super) fn hint(&self, key: Key) -> usize {
        self.entries[key.index()].hint as usize
    }

    #[inline]
    pub(super) fn set_hint(&mut self, key: Key, at: usize) {
        self.entries[key.index()].hint = at as u32;
    }

    #[inline]
    pub(super) fn is_reserved(&self, key: Key) -> bool {
        self.entries[key.index()].reserved
    }

    /// The name under which a parsed key keeps its value when its own is taken: `_parsed_time`, `_parsed_env`.
    pub(super) fn stand_in(&mut self, key: Key) -> Key {
        thread_local!(static NAME: std::cell::RefCell<String> = const { std::cell::RefCell::new(String::new()) });
        NAME.with_borrow_mut(|name| {
            let taken = self.name(key);
            name.clear();
            name.extend([STAND_IN_PREFIX, if taken.starts_with('_') { "" } else { "_" }, taken]);
            self.intern(name)
        })
    }
}

impl Entry {
    #[inline]
    fn name<'t>(&self, text: &'t str) -> &'t str {
        &text[self.start..self.start + self.name_len as usize]
    }
}

/// Remembers something about each field name, such as its column, at the cost of an array look-up.
/// It may be used with the records of any worker, and forgets whenever the keys change their meaning.
#[derive(Debug, Clone)]
pub struct KeyCache<T> {
    generation: u64,
    slots: Vec<Option<T>>,
}

impl<T> Default for KeyCache<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T> KeyCache<T> {
    pub fn new() -> Self {
        Self { generation: 0, slots: Vec::new() }
    }

    /// What is remembered for `key`. If nothing is, `make` works it out from the name.
    #[inline]
    pub fn get(&mut self, record: &Record<'_>, key: Key, make: impl FnOnce(&str) -> T) -> &mut T {
        self.get_in(record.keys, key, make)
    }

    #[inline]
    pub(crate) fn get_in(&mut self, keys: &Keys, key: Key, make: impl FnOnce(&str) -> T) -> &mut T {
        if self.generation != keys.generation || key.index() >= self.slots.len() {
            self.follow(keys);
        }
        self.slots[key.index()].get_or_insert_with(|| make(keys.name(key)))
    }

    #[cold]
    fn follow(&mut self, keys: &Keys) {
        if std::mem::replace(&mut self.generation, keys.generation) != keys.generation {
            self.slots.clear();
        }
        self.slots.resize_with(keys.entries.len(), || None);
    }
}
