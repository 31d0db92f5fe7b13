//! What an operator does with dead letters: list, export, replay and purge.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::blob::{Contents, Draft, Index};
use super::builder::Packed;
use super::bundle::{Bundle, Group};
use super::read::{Purpose, blocks};
use super::shelf::{Shelf, from_record};
use crate::error::Result;
use crate::state::Transaction;
use crate::{Block, Gap, Queue};

/// Past this many rows, a list lumps further reasons together.
const MAX_ROWS: usize = 1000;
const OTHER_REASONS: &str = "(other reasons)";
/// About how much is looked at, and at worst rewritten, in one transaction.
const PAGE_BYTES: u64 = 4 << 20;

/// The default matches every letter.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LetterFilter {
    pub destination: Option<String>,
    /// Text that the reason contains.
    pub reason: Option<String>,
}

impl LetterFilter {
    fn admits_destination(&self, destination: &str) -> bool {
        self.destination.as_ref().is_none_or(|name| name == destination)
    }

    fn admits_all_of(&self, bundle: &Bundle) -> bool {
        self.reason.is_none() && bundle.counts.keys().all(|name| self.admits_destination(name))
    }

    fn admits_reason(&self, reason: &str) -> bool {
        self.reason.as_ref().is_none_or(|text| reason.contains(text))
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct LetterCount {
    pub destination: String,
    pub reason: String,
    pub count: u64,
    /// The raw size of the records.
    pub bytes: u64,
    pub first_us: i64,
    pub last_us: i64,
}

impl Queue {
    /// The letters by destination and reason, the commonest first.
    pub fn list_letters(self: &Arc<Self>, filter: &LetterFilter) -> Result<Vec<LetterCount>> {
        let mut rows = BTreeMap::new();
        for group in self.listed_groups(filter) {
            let group = group?;
            tally(&mut rows, &group, &self.unpack(&group, Index::unpack)?, filter);
        }
        let mut rows: Vec<_> = rows.into_values().collect();
        rows.sort_by_key(|row| std::cmp::Reverse(row.count));
        Ok(rows)
    }

    /// The letters stored now, oldest first, one bundle in memory at a time.
    pub fn export_letters(
        self: &Arc<Self>,
        filter: &LetterFilter,
    ) -> impl Iterator<Item = Result<Block>> + Send + use<> {
        let (queue, groups, filter) = (self.clone(), self.listed_groups(filter), filter.clone());
        let export = move |group: Result<Group>| -> Result<Vec<Block>> {
            let group = group?;
            let contents = queue.unpack(&group, Contents::unpack)?;
            Ok(blocks(&group, &contents, Purpose::Export, |entry| filter.admits_reason(contents.index.reason(entry))))
        };
        groups.map(export).flat_map(one_by_one)
    }

    /// Moves letters to the replay stream of the destination that refused them, and returns how many. Letters that
    /// report gaps stay, and so do those of a destination that no longer has a cursor.
    pub fn replay_letters(&self, filter: &LetterFilter) -> Result<u64> {
        let mut moved = 0;
        self.each_bundle(|transaction, bundle| {
            let consumers = transaction.consumers.clone();
            let replays = |destination: &String| consumers.get(destination).map(|stored| stored.replay_shelf);
            let has_no_holes = bundle.letters() == bundle.range.records();
            let moves_whole =
                filter.admits_all_of(bundle) && bundle.counts.len() == 1 && bundle.gaps == 0 && has_no_holes;
            if let Some(shelf) = bundle.counts.keys().find_map(replays).filter(|_| moves_whole) {
                moved += bundle.letters();
                transaction.unshelve(bundle);
                transaction.shelve(shelf, bundle);
                return Ok(());
            }
            let can_go = |group: &Group| group.gap_records.is_none() && replays(&group.destination).is_some();
            for group in self.take_matching(transaction, bundle, filter, can_go)? {
                moved += u64::from(group.count);
                transaction.shelve_group(consumers[&group.destination].replay_shelf, group);
            }
            Ok(())
        })?;
        Ok(moved)
    }

    /// Deletes letters, and returns how many.
    pub fn purge_letters(&self, filter: &LetterFilter) -> Result<u64> {
        let mut purged = 0;
        self.each_bundle(|transaction, bundle| {
            purged += if filter.admits_all_of(bundle) {
                transaction.unshelve(bundle);
                bundle.letters()
            } else {
                self.take_matching(transaction, bundle, filter, |_| true)?
                    .iter()
                    .map(|group| u64::from(group.count))
                    .sum()
            };
            Ok(())
        })?;
        Ok(purged)
    }

    /// Reads the listed letters. Returns how many are sound, and a sentence for each file that isn't.
    pub(crate) fn check_letters(&self) -> Result<(u64, Vec<String>)> {
        let (mut sound, mut lost) = (0, Vec::new());
        self.each_bundle(|transaction, bundle| {
            match transaction.store.open_bundle(bundle)? {
                Ok(_) => sound += bundle.letters(),
                Err(gap) => lost.push(describe_loss(&gap)),
            }
            Ok(())
        })?;
        Ok((sound, lost))
    }

    /// Replaces the listed letters that are lost with the letters that say so, and returns a sentence for each file.
    pub(crate) fn accept_lost_letters(&self) -> Result<Vec<String>> {
        let mut lost = Vec::new();
        self.each_bundle(|transaction, bundle| {
            if let Err(gap) = transaction.store.open_bundle(bundle)? {
                lost.push(describe_loss(&gap));
                let notices = transaction.store.groups(bundle)?;
                transaction.unshelve(bundle);
                transaction.place(Bundle::new(bundle.shelf, notices));
            }
            Ok(())
        })?;
        Ok(lost)
    }

    /// The groups listed now, of the destinations that the filter admits. It ends after its first error.
    fn listed_groups(self: &Arc<Self>, filter: &LetterFilter) -> impl Iterator<Item = Result<Group>> + Send + use<> {
        let (queue, filter) = (self.clone(), filter.clone());
        let mut shelves: Vec<_> = self.listed_shelves().into_iter().rev().map(|(shelf, end)| (shelf, 0, end)).collect();
        let next_bundle = move || {
            let (shelf, from, end) = shelves.pop()?;
            let groups = queue.groups_from(shelf, from).inspect_err(|_| shelves.clear());
            Some(groups.map(|mut groups| {
                groups.retain(|group| group.range.end.record <= end);
                shelves.extend(groups.last().map(|last| (shelf, last.range.end.record, end)));
                groups.retain(|group| filter.admits_destination(&group.destination));
                groups
            }))
        };
        std::iter::from_fn(next_bundle).flat_map(one_by_one)
    }

    /// Visits the bundles listed now, with one transaction for each page so that memory is bounded and delivery goes
    /// on. It ends even if letters keep coming, as from a replay that fails again.
    fn each_bundle(&self, mut visit: impl FnMut(&mut Transaction<'_>, &Bundle) -> Result<()>) -> Result<()> {
        self.settle()?;
        for (shelf, end) in self.listed_shelves() {
            let mut from = 0;
            while from < end {
                self.update(|transaction| {
                    let (bundles, mut bytes) = (transaction.bundles.clone(), 0);
                    let mut due =
                        from_record(&bundles, shelf, from).take_while(|bundle| bundle.range.start.record < end);
                    while bytes < PAGE_BYTES && from < end {
                        let bundle = due.next();
                        from = bundle.map_or(end, |bundle| bundle.range.end.record);
                        bytes += bundle.map_or(0, |bundle| bundle.stored_bytes);
                        bundle.map(|bundle| visit(transaction, bundle)).transpose()?;
                    }
                    Ok(())
                })?;
            }
        }
        Ok(())
    }

    fn listed_shelves(&self) -> [(Shelf, u64); 2] {
        let view = self.view.lock();
        Shelf::LISTED.map(|shelf| (shelf, view.state.head.letters.end(shelf).record))
    }

    /// Takes the letters that match out of a bundle, as groups with no empty slots. The rest keep their positions.
    fn take_matching(
        &self,
        transaction: &mut Transaction<'_>,
        bundle: &Bundle,
        filter: &LetterFilter,
        can_go: impl Fn(&Group) -> bool,
    ) -> Result<Vec<Group>> {
        let (mut taken, mut rest) = (Vec::new(), Vec::new());
        for group in transaction.store.groups(bundle)? {
            if !filter.admits_destination(&group.destination) || !can_go(&group) {
                rest.push(group);
            } else if filter.reason.is_none() && u64::from(group.count) == group.range.records() {
                taken.push(group);
            } else {
                let contents = self.unpack(&group, Contents::unpack)?;
                let matches = |entry: &_| filter.admits_reason(contents.index.reason(entry));
                taken.extend(group_like(&group, &contents.select(matches, true)));
                let others = group_like(&group, &contents.select(|entry| !matches(entry), false));
                rest.extend(others.map(|others| Group { range: group.range, ..others }));
            }
        }
        if !taken.is_empty() {
            transaction.unshelve(bundle);
            if !rest.is_empty() {
                transaction.place(Bundle::new(bundle.shelf, rest));
            }
        }
        Ok(taken)
    }
}

fn one_by_one<T>(result: Result<Vec<T>>) -> Vec<Result<T>> {
    result.map_or_else(|error| vec![Err(error)], |items| items.into_iter().map(Ok).collect())
}

fn describe_loss(gap: &Gap) -> String {
    format!("of the dead letters, {gap}")
}

fn group_like(group: &Group, draft: &Draft) -> Option<Group> {
    let packed = (draft.len() > 0).then(|| Packed { gap_records: group.gap_records, ..Packed::of(draft) })?;
    Some(Group::new(packed, &group.destination, group.time_us, group.epoch))
}

fn tally(rows: &mut BTreeMap<(String, String), LetterCount>, group: &Group, index: &Index, filter: &LetterFilter) {
    let mut totals = vec![(0, 0); index.reasons.len()];
    for entry in &index.entries {
        let (count, bytes) = &mut totals[entry.reason as usize];
        *count += 1;
        *bytes += u64::from(entry.len);
    }
    for (reason, (count, bytes)) in index.reasons.iter().zip(totals).filter(|(reason, _)| filter.admits_reason(reason))
    {
        let mut key = (group.destination.clone(), reason.to_string());
        if rows.len() >= MAX_ROWS && !rows.contains_key(&key) {
            key.1 = OTHER_REASONS.to_owned();
        }
        let row = rows.entry(key).or_insert_with_key(|(destination, reason)| LetterCount {
            destination: destination.clone(),
            reason: reason.clone(),
            count: 0,
            bytes: 0,
            first_us: i64::MAX,
            last_us: i64::MIN,
        });
        row.count += count;
        row.bytes += bytes;
        (row.first_us, row.last_us) = (row.first_us.min(group.time_us), row.last_us.max(group.time_us));
    }
}
