//! Format 1 kept every group of letters in the database. This makes bundles of them.

use serde::{Deserialize, Serialize};

use super::bundle::{Bundle, Group};
use super::shelf::Shelf;
use crate::Range;
use crate::error::Result;
use crate::state::{State, Transaction, key};

/// Followed by the shelf and the group's end.
const GROUPS: &[u8] = b"x";
const BLOBS: &[u8] = b"y";
/// How many groups are in memory at a time.
const PAGE: usize = 128;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct OldGroup {
    range: Range,
    count: u32,
    blob: u64,
    stored_bytes: u64,
    destination: String,
    time_us: i64,
    epoch: u64,
    gap_records: Option<u64>,
}

impl State {
    /// Whether the ledger counts letters that are in no bundle.
    pub fn counts_old_letters(&self) -> bool {
        self.head.letters.bytes > self.bundles.values().map(|bundle| bundle.stored_bytes).sum()
    }
}

impl Transaction<'_> {
    /// Makes bundles of the old groups, and returns how many of the listed letters the database no longer has.
    pub fn bundle_old_letters(&mut self) -> Result<u64> {
        let ledger = &mut self.head.letters;
        let expected: u64 = std::mem::take(&mut ledger.counts).values().sum();
        (ledger.bytes, ledger.listed_bytes) = (0, 0);
        for shelf in Shelf::LISTED {
            self.bundle_shelf(shelf, 0)?;
        }
        for name in self.consumers.clone().keys() {
            let mut consumer = self.consumer(name)?;
            self.bundle_shelf(consumer.replay_shelf, consumer.state.replay_cursor.record)?;
            for old in std::mem::take(&mut consumer.format_1_letters) {
                if let Some(group) = self.convert(old)? {
                    self.shelve_group(consumer.held_shelf(), group);
                }
            }
            self.put_consumer(name, consumer);
        }
        Ok(expected.saturating_sub(self.head.letters.counts.values().sum()))
    }

    pub fn delete_old_letters(&mut self) -> Result<()> {
        for prefix in [GROUPS, BLOBS] {
            self.store.keys(prefix)?.into_iter().for_each(|rest| self.delete([prefix, &rest].concat()));
        }
        Ok(())
    }

    fn bundle_shelf(&mut self, shelf: Shelf, mut from: u64) -> Result<()> {
        loop {
            let page = self.store.scan(
                &key::numbered(GROUPS, &[shelf.0]),
                &key::numbered(GROUPS, &[shelf.0, from + 1]),
                PAGE,
            )?;
            if page.is_empty() {
                return Ok(());
            }
            for (_, value) in page {
                let old: OldGroup = self.store.decode(&value)?;
                from = old.range.end.record;
                if let Some(group) = self.convert(old)? {
                    self.place(Bundle::new(shelf, vec![group]));
                }
            }
            self.write_out_letters()?;
        }
    }

    fn convert(&mut self, old: OldGroup) -> Result<Option<Group>> {
        let OldGroup { range, count, blob, destination, time_us, epoch, gap_records, .. } = old;
        let blob = self.store.get_bytes(&key::numbered(BLOBS, &[blob]))?;
        Ok(blob.map(|blob| Group { range, count, destination, time_us, epoch, gap_records, blob: blob.into() }))
    }
}
