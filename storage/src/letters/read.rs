//! Reading a shelf as a stream of blocks.

use std::sync::Arc;

use super::blob::{Contents, Entry, Index};
use super::bundle::{Bundle, Group};
use super::shelf::{Shelf, from_record};
use crate::block::Ids;
use crate::error::{Error, Result};
use crate::state::store::Store;
use crate::{Block, Gap, Item, Letter, Position, Queue, Range, RecordId, Span};

/// About how much is decompressed for one read.
const READ_BYTES: u64 = 256 << 10;

/// Which of its aspects a letter is read for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    /// As what it was before it was refused.
    Replay,
    /// As a record in its own right.
    Ship,
    /// For a person, under the id it was refused with.
    Export,
}

impl Queue {
    pub(super) fn unpack<T>(&self, group: &Group, unpack: impl Fn(&[u8]) -> Option<T>) -> Result<T> {
        let detail = "a group of dead letters cannot be read";
        unpack(&group.blob).ok_or_else(|| Error::Damaged { path: self.path().to_owned(), detail: detail.to_owned() })
    }

    /// Opens the bundle that holds `record`, or else the next. The lock keeps its file from being deleted meanwhile.
    pub(super) fn with_bundle_at<T>(
        &self,
        shelf: Shelf,
        record: u64,
        open: impl FnOnce(&Store, &Bundle) -> Result<T>,
    ) -> Result<Option<T>> {
        let store = self.settled_store()?;
        let bundle = from_record(&self.view.lock().state.bundles, shelf, record).next().cloned();
        bundle.map(|bundle| open(&store, &bundle)).transpose()
    }

    /// The group that holds `record`, or else the next, and the rest of its bundle.
    pub(super) fn groups_from(&self, shelf: Shelf, record: u64) -> Result<Vec<Group>> {
        let mut groups = self.with_bundle_at(shelf, record, Store::groups)?.unwrap_or_default();
        groups.retain(|group| group.range.end.record > record);
        Ok(groups)
    }

    pub(crate) fn group_at(&self, shelf: Shelf, record: u64) -> Result<Option<Group>> {
        Ok(self.groups_from(shelf, record)?.into_iter().next())
    }

    /// Adds the blocks of the first few groups in `range`, and returns the position after them.
    pub(crate) fn read_shelf(&self, shelf: Shelf, range: Range, items: &mut Vec<Item>) -> Result<Position> {
        let groups = match self.with_bundle_at(shelf, range.start.record, Store::open_bundle)? {
            None => return Ok(range.end),
            Some(Ok(groups)) => groups,
            Some(Err(gap)) => {
                let (lost, end) =
                    (Range::new(gap.range.start.max(range.start), gap.range.end.min(range.end)), gap.range.end);
                let gap = Gap { range: lost, records: lost.records().min(gap.records), ..gap };
                items.extend((!lost.is_empty()).then_some(Item::Gap(gap)));
                return Ok(end);
            }
        };
        let purpose = if shelf == Shelf::SHIPPABLE { Purpose::Ship } else { Purpose::Replay };
        let (mut next, mut bytes) = (range.end, 0);
        for group in groups.iter().filter(|group| group.range.end.record > range.start.record) {
            if bytes >= READ_BYTES || group.range.start.record >= range.end.record {
                break;
            }
            let in_range = |entry: &Entry| (range.start.record..range.end.record).contains(&record(group, entry));
            let contents = self.unpack(group, Contents::unpack)?;
            items.extend(blocks(group, &contents, purpose, in_range).into_iter().map(Item::Block));
            (next, bytes) = (group.range.end, bytes + group.range.bytes() + group.stored_bytes());
        }
        Ok(next)
    }

    /// Where a batch of about `max_bytes` from the start of `pending` ends.
    pub(crate) fn plan_shelf(&self, shelf: Shelf, pending: Range, max_bytes: u64) -> Result<Position> {
        if pending.is_empty() || pending.bytes() <= max_bytes {
            return Ok(pending.end);
        }
        let groups = self.groups_from(shelf, pending.start.record)?;
        let Some(((first, rest), last)) = groups.split_first().zip(groups.last()) else { return Ok(pending.end) };
        let (index, mut bytes) = (self.unpack(first, Index::unpack)?, 0);
        let entries = index.entries.iter().filter(|entry| record(first, entry) >= pending.start.record);
        for (taken, entry) in entries.enumerate() {
            bytes += u64::from(entry.len);
            if bytes > max_bytes && taken > 0 {
                return Ok(first.position(record(first, entry)));
            }
        }
        let bundles = self.view.lock().state.bundles.clone();
        let later = from_record(&bundles, shelf, last.range.end.record).map(|bundle| bundle.range);
        let fitting = rest.iter().map(|group| group.range).chain(later).take_while(|range| {
            bytes += range.bytes();
            bytes <= max_bytes
        });
        Ok(fitting.last().unwrap_or(first.range).end)
    }
}

fn record(group: &Group, entry: &Entry) -> u64 {
    group.range.start.record + u64::from(entry.slot)
}

/// A block for each run of wanted letters that are neighbours and share an origin and a receive time.
pub(super) fn blocks(
    group: &Group,
    contents: &Contents,
    purpose: Purpose,
    is_wanted: impl Fn(&Entry) -> bool,
) -> Vec<Block> {
    let index = &contents.index;
    let destination: Arc<str> = group.destination.as_str().into();
    let letter = |entry: &Entry| {
        let (destination, reason) = (destination.clone(), index.reason(entry).clone());
        Letter { id: entry.id, destination, reason, time_us: group.time_us }
    };
    let shipped_id =
        |entry: &Entry| RecordId { epoch: group.epoch, record: record(group, entry), ..RecordId::default() };
    let wanted: Vec<(&Entry, Span)> = index.spans().filter(|(entry, _)| is_wanted(entry)).collect();
    let runs = wanted
        .chunk_by(|(a, _), (b, _)| a.slot + 1 == b.slot && (a.origin, a.received_us) == (b.origin, b.received_us));
    let block = |run: &[(&Entry, Span)]| {
        let (first, entries) = (run[0].0, run.iter().map(|&(entry, _)| entry));
        let ids = match purpose {
            Purpose::Ship => Ids::Shipped(entries.map(|entry| (shipped_id(entry), letter(entry))).collect()),
            Purpose::Replay if first.subject.is_some() => Ids::Shipped(
                entries.map(|entry| (entry.id, entry.subject.clone().unwrap_or_else(|| letter(entry)))).collect(),
            ),
            Purpose::Replay => Ids::Replayed(entries.map(letter).collect()),
            Purpose::Export => Ids::Shipped(entries.map(|entry| (entry.id, letter(entry))).collect()),
        };
        let start = record(group, first);
        Block {
            origin: index.origins[first.origin as usize].clone(),
            received_us: if group.gap_records.is_some() { group.time_us } else { first.received_us },
            data: contents.data.clone(),
            spans: run.iter().map(|&(_, span)| span).collect(),
            range: Range::new(group.position(start), group.position(start + run.len() as u64)),
            ids,
        }
    };
    runs.map(block).collect()
}
