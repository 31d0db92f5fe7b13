//! What a queue knows besides its frames: the values kept in redb, and the copy of them in memory.

pub(crate) mod checkpoint;
pub(crate) mod cursors;
pub(crate) mod key;
pub(crate) mod store;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::codec::encode;
use crate::consumer::{ConsumerState, Input};
use crate::error::{Error, Result};
use crate::letters::bundle::Bundle;
use crate::letters::format_1::OldGroup;
use crate::letters::shelf::{Bundles, Ledger, Shelf};
use crate::log::segment::{Layout, Segment};
use crate::{Limits, Position, Range};
use cursors::Cursors;
use store::{Changes, Entry, Store};

/// Rewritten by every transaction.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Head {
    /// Counts transactions, to tell which of two copies of the state is newer.
    pub serial: u64,
    /// Salts the checksums of frames. Unlike `identity`, it never changes.
    pub log_id: u64,
    pub identity: u128,
    pub end: Position,
    pub limits: Limits,
    /// The state was rebuilt when the log ended here. A consumer that seems new may have lost its cursor then, so
    /// it may not skip what lies before.
    pub orphaned_until: u64,
    /// Damage that `repair` has acknowledged.
    pub known_damage: Vec<Range>,
    pub letters: Ledger,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct StoredConsumer {
    pub state: ConsumerState,
    pub input: Input,
    pub skippable: bool,
    pub replay_shelf: Shelf,
    /// The letters of the open intent, until the upgrade moves them to a shelf.
    pub format_1_letters: Vec<OldGroup>,
}

pub(crate) type Consumers = BTreeMap<String, Arc<StoredConsumer>>;

/// The last committed state, but for the sources' keys, which stay on disk.
#[derive(Debug, Clone, Default)]
pub(crate) struct State {
    pub head: Head,
    pub layout: Layout,
    pub consumers: Consumers,
    pub bundles: Bundles,
    /// The sources that have keys, once someone has asked.
    pub source_names: Option<BTreeSet<String>>,
}

impl State {
    pub fn load(store: &mut Store) -> Result<Option<Self>> {
        let Some(head) = store.get::<Head>(key::HEAD)? else { return Ok(None) };
        let [segments, consumers, bundles] =
            [key::SEGMENTS, key::CONSUMERS, key::BUNDLES].map(|prefix| store.entries(prefix));
        Self::decode(store, head, &segments?, &consumers?, &bundles?).map(Some)
    }

    fn decode(store: &Store, head: Head, segments: &[Entry], consumers: &[Entry], bundles: &[Entry]) -> Result<Self> {
        let segments = segments.iter().map(|(_, value)| store.decode(value)).collect::<Result<_>>()?;
        let consumer = |(name, value): &Entry| Ok((String::from_utf8_lossy(name).into_owned(), store.decode(value)?));
        let consumers = consumers.iter().map(consumer).collect::<Result<_>>()?;
        let bundle = |(_, value): &Entry| {
            store.decode::<Arc<Bundle>>(value).map(|bundle| ((bundle.shelf, bundle.range.end.record), bundle))
        };
        let bundles = Arc::new(bundles.iter().map(bundle).collect::<Result<_>>()?);
        Ok(Self { layout: Layout { segments, end: head.end }, head, consumers, bundles, source_names: None })
    }
}

/// Changes to the state, gathered for one redb transaction. Reads through `store` don't see them.
pub(crate) struct Transaction<'a> {
    pub store: &'a mut Store,
    pub head: Head,
    pub consumers: Consumers,
    pub bundles: Bundles,
    pub changes: Changes,
    before: (Head, Bundles),
    added: Vec<Segment>,
    dropped: usize,
}

impl<'a> Transaction<'a> {
    pub fn new(store: &'a mut Store, state: &State) -> Self {
        let Cursors { head, consumers, bundles } = Cursors::of(state);
        let before = (head.clone(), bundles.clone());
        Self { store, head, consumers, bundles, changes: Changes::new(), before, added: Vec::new(), dropped: 0 }
    }

    /// New limits alone are not worth a transaction.
    pub fn is_empty(&self) -> bool {
        let head_is_same = self.head == Head { limits: self.head.limits, ..self.before.0.clone() };
        self.changes.is_empty() && head_is_same && !self.changes_letters()
    }

    pub fn changes_letters(&self) -> bool {
        !Arc::ptr_eq(&self.bundles, &self.before.1)
    }

    pub fn put(&mut self, key: Vec<u8>, value: &impl Serialize) {
        self.changes.insert(key, Some(encode(value)));
    }

    pub fn delete(&mut self, key: Vec<u8>) {
        self.changes.insert(key, None);
    }

    pub fn consumer(&self, name: &str) -> Result<StoredConsumer> {
        let stored = self.consumers.get(name).map(|stored| StoredConsumer::clone(stored));
        stored.ok_or_else(|| Error::NotFound { kind: "destination", name: name.to_owned() })
    }

    pub fn put_consumer(&mut self, name: &str, stored: StoredConsumer) {
        if self.consumers.get(name).is_none_or(|old| **old != stored) {
            self.put(key::consumer(name), &stored);
            self.consumers.insert(name.to_owned(), Arc::new(stored));
        }
    }

    pub fn delete_consumer(&mut self, name: &str) {
        self.delete(key::consumer(name));
        self.consumers.remove(name);
    }

    /// Adds a segment at the end, or updates the last.
    pub fn put_segment(&mut self, segment: Segment) {
        self.put(key::segment(segment.start), &segment);
        self.added.push(segment);
    }

    /// Forgets the oldest segment that is left.
    pub fn drop_segment(&mut self, start: Position) {
        self.delete(key::segment(start));
        self.dropped += 1;
    }

    pub fn commit(mut self) -> Result<Committed> {
        let frees_files = self.changes_letters() && self.store_letters()?;
        self.head.serial += 1;
        self.changes.insert(key::HEAD.to_vec(), Some(encode(&self.head)));
        self.store.write(&self.changes)?;
        self.store.mark(&self.head);
        let moves_cursors = self.changes_letters()
            || self.head.identity != self.before.0.identity
            || self.changes.keys().any(|key| key.starts_with(key::CONSUMERS));
        let Self { store, head, consumers, bundles, changes, added, dropped, .. } = self;
        let cursors = Cursors { head, consumers, bundles };
        if moves_cursors {
            store.copy_cursors(&cursors);
        }
        Ok(Committed { cursors, changes, added, dropped, frees_files })
    }

    /// Adds the changes to the bundles, and tells whether any file is no longer needed.
    fn store_letters(&mut self) -> Result<bool> {
        self.write_out_letters()?;
        let (old, new) = (&self.before.1, &self.bundles);
        let key = |&(shelf, end): &(Shelf, u64)| key::numbered(key::BUNDLES, &[shelf.0, end]);
        self.changes.extend(old.keys().filter(|place| !new.contains_key(place)).map(|place| (key(place), None)));
        let fresh = new.iter().filter(|(place, bundle)| old.get(place).is_none_or(|old| !Arc::ptr_eq(old, bundle)));
        self.changes.extend(fresh.map(|(place, bundle)| (key(place), Some(encode(bundle)))));
        let files: BTreeSet<_> = new.values().filter_map(|bundle| bundle.file()).collect();
        Ok(old.values().filter_map(|bundle| bundle.file()).any(|file| !files.contains(&file)))
    }
}

/// A transaction that is durable, and that the state in memory has yet to follow.
pub(crate) struct Committed {
    cursors: Cursors,
    changes: Changes,
    added: Vec<Segment>,
    dropped: usize,
    pub frees_files: bool,
}

impl Committed {
    pub fn apply(self, state: &mut State) {
        state.layout.segments.drain(..self.dropped);
        self.added.into_iter().for_each(|segment| state.layout.put(segment));
        state.layout.end = self.cursors.head.end;
        Cursors { head: state.head, consumers: state.consumers, bundles: state.bundles } = self.cursors;
        for (key, value) in &self.changes {
            match (key.strip_prefix(key::SOURCES), value, &mut state.source_names) {
                (Some(rest), Some(_), Some(names)) => names.extend([key::source_name(rest)]),
                // It may have been the source's last key.
                (Some(_), None, names) => *names = None,
                _ => {}
            }
        }
    }
}
