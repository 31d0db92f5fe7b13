//! Where bundles of letters stand, and the bookkeeping of moving them.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::bundle::{Bundle, Group};
use crate::error::{Error, Result};
use crate::state::{StoredConsumer, Transaction};
use crate::{Input, Position};

/// A sequence of bundles. Besides the fixed ones, each consumer has one for its replays and one for its open intent.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Shelf(pub u64);

impl Shelf {
    /// What `input: dead_letters` reads.
    pub const SHIPPABLE: Self = Self(0);
    /// Letters that those readers refused. Kept apart, so that they cannot go round and round.
    pub const UNSHIPPABLE: Self = Self(1);
    pub const LISTED: [Self; 2] = [Self::SHIPPABLE, Self::UNSHIPPABLE];
    /// Always empty.
    pub const NONE: Self = Self(u64::MAX);
}

impl StoredConsumer {
    /// Where the letters of its open intent wait until that finishes.
    pub(crate) fn held_shelf(&self) -> Shelf {
        Shelf(self.replay_shelf.0 | 1 << 63)
    }
}

/// By shelf and end, so that the first past a position is the one that holds it. Copied only when it changes.
pub(crate) type Bundles = Arc<BTreeMap<(Shelf, u64), Arc<Bundle>>>;

/// The bundles of a shelf, from the one that holds or follows `record`.
pub(crate) fn from_record(bundles: &Bundles, shelf: Shelf, record: u64) -> impl Iterator<Item = &Arc<Bundle>> {
    bundles.range((shelf, record.saturating_add(1))..=(shelf, u64::MAX)).map(|(_, bundle)| bundle)
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Ledger {
    /// Of all bundles: listed, held by an intent, or waiting to be replayed.
    pub bytes: u64,
    /// Only these count against the limit. The others can't be purged, so waiting for their room could be for ever.
    pub listed_bytes: u64,
    /// The listed letters of each destination.
    pub counts: BTreeMap<String, u64>,
    pub ends: BTreeMap<Shelf, Position>,
    pub files_made: u64,
    shelves_made: u64,
}

impl Ledger {
    pub fn end(&self, shelf: Shelf) -> Position {
        self.ends.get(&shelf).copied().unwrap_or_default()
    }

    pub fn new_shelf(&mut self) -> Shelf {
        self.shelves_made += 1;
        Shelf(Shelf::UNSHIPPABLE.0 + self.shelves_made)
    }

    fn count(&mut self, bundle: &Bundle, sign: i64) {
        let add = |total: u64, part: u64| total.saturating_add_signed(sign * part as i64);
        self.bytes = add(self.bytes, bundle.stored_bytes);
        if Shelf::LISTED.contains(&bundle.shelf) {
            self.listed_bytes = add(self.listed_bytes, bundle.stored_bytes);
            for (destination, &letters) in &bundle.counts {
                let count = add(self.counts.remove(destination).unwrap_or(0), letters);
                self.counts.extend((count > 0).then(|| (destination.clone(), count)));
            }
        }
    }
}

impl Transaction<'_> {
    /// Puts a bundle at the end of a shelf.
    pub fn shelve(&mut self, shelf: Shelf, bundle: &Bundle) {
        self.place(bundle.moved(shelf, self.head.letters.end(shelf)));
    }

    pub fn shelve_group(&mut self, shelf: Shelf, group: Group) {
        self.shelve(shelf, &Bundle::new(shelf, vec![group]));
    }

    /// Puts a bundle where it says.
    pub fn place(&mut self, bundle: Bundle) {
        let ledger = &mut self.head.letters;
        ledger.count(&bundle, 1);
        ledger.ends.insert(bundle.shelf, ledger.end(bundle.shelf).max(bundle.range.end));
        Arc::make_mut(&mut self.bundles).insert((bundle.shelf, bundle.range.end.record), Arc::new(bundle));
    }

    /// Unless it is put back somewhere, that deletes it.
    pub fn unshelve(&mut self, bundle: &Bundle) {
        self.head.letters.count(bundle, -1);
        Arc::make_mut(&mut self.bundles).remove(&(bundle.shelf, bundle.range.end.record));
    }

    /// Takes everything off a shelf that no cursor is left on.
    pub fn clear_shelf(&mut self, shelf: Shelf) -> Vec<Arc<Bundle>> {
        let bundles: Vec<_> = from_record(&self.bundles, shelf, 0).cloned().collect();
        bundles.iter().for_each(|bundle| self.unshelve(bundle));
        self.head.letters.ends.remove(&shelf);
        bundles
    }

    pub fn shelve_held(&mut self, consumer: &mut StoredConsumer) {
        let shelf = if consumer.input == Input::Records { Shelf::SHIPPABLE } else { Shelf::UNSHIPPABLE };
        for bundle in self.clear_shelf(consumer.held_shelf()) {
            consumer.state.dead_lettered += bundle.letters();
            consumer.state.gaps += bundle.gaps;
            consumer.state.gap_records += bundle.gap_records;
            self.shelve(shelf, &bundle);
        }
    }

    /// Deletes the bundles that end at or before `record`.
    pub fn drop_replayed(&mut self, shelf: Shelf, record: u64) {
        self.drop_front(shelf, record, |_| true);
    }

    /// Deletes bundles that end at or before `record`, oldest first, for as long as `wants_more`.
    fn drop_front(&mut self, shelf: Shelf, record: u64, wants_more: impl Fn(&Ledger) -> bool) {
        let passed = from_record(&self.bundles, shelf, 0).take_while(|bundle| bundle.range.end.record <= record);
        for bundle in passed.cloned().collect::<Vec<_>>() {
            if !wants_more(&self.head.letters) {
                break;
            }
            self.unshelve(&bundle);
        }
    }

    /// At the limit, letters that every reader of them has shipped make way. A batch's letters always fit when
    /// there are no others, since it could otherwise never end.
    pub fn make_room_for(&mut self, letters: &[Group]) -> Result<()> {
        let limit_bytes = self.head.limits.dead_letter_bytes;
        let allowed = limit_bytes.saturating_sub(letters.iter().map(Group::stored_bytes).sum());
        let is_short = |ledger: &Ledger| ledger.listed_bytes > allowed;
        if letters.is_empty() || !is_short(&self.head.letters) {
            return Ok(());
        }
        let readers = self.consumers.values().filter(|reader| reader.input == Input::DeadLetters);
        let shipped = readers.map(|reader| reader.state.needs_from()).min().unwrap_or(0);
        self.drop_front(Shelf::SHIPPABLE, shipped, is_short);
        if is_short(&self.head.letters) { Err(Error::DeadLettersFull { limit_bytes }) } else { Ok(()) }
    }

    pub fn rename_letters(&mut self, from: &str, to: &str) {
        for old in self.bundles.clone().values().filter(|bundle| bundle.counts.contains_key(from)) {
            let mut new = Bundle::clone(old);
            let letters = new.counts.remove(from).unwrap_or(0);
            *new.counts.entry(to.to_owned()).or_default() += letters;
            new.renames.push((from.to_owned(), to.to_owned()));
            self.unshelve(old);
            self.place(new);
        }
    }
}
