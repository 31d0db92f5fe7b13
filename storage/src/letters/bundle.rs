//! Groups of letters, and the bundles in which they are stored.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::builder::Packed;
use super::shelf::Shelf;
use crate::{Position, Range};

/// Counted against the limit for each group, to cover its description.
const GROUP_OVERHEAD_BYTES: u64 = 160;

/// Letters that one destination refused in one batch.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Group {
    /// Its place on its shelf: a slot for each letter it had when it was put there, and their raw size. A stored
    /// group counts from the start of its bundle, which can so be moved without being read.
    pub range: Range,
    pub count: u32,
    pub destination: String,
    pub time_us: i64,
    pub epoch: u64,
    pub gap_records: Option<u64>,
    #[serde(with = "crate::codec::raw")]
    pub blob: Bytes,
}

impl Group {
    /// Its range is just its size until it is shelved.
    pub fn new(packed: Packed, destination: &str, time_us: i64, epoch: u64) -> Self {
        let Packed { blob, count, raw_bytes, gap_records } = packed;
        let range = Range::new(Position::default(), Position { record: count.into(), offset: raw_bytes });
        Self { range, count, destination: destination.to_owned(), time_us, epoch, gap_records, blob: blob.into() }
    }

    pub fn stored_bytes(&self) -> u64 {
        self.blob.len() as u64 + GROUP_OVERHEAD_BYTES
    }

    /// The position of a record in or before the group.
    pub fn position(&self, record: u64) -> Position {
        if record >= self.range.end.record {
            return self.range.end;
        }
        Position { record: record.max(self.range.start.record), offset: self.range.start.offset }
    }
}

/// Groups that follow each other on a shelf. It never changes: another takes its place.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Bundle {
    pub shelf: Shelf,
    pub range: Range,
    /// The letters of each destination.
    pub counts: BTreeMap<String, u64>,
    /// The letters that report gaps, and the records in those.
    pub gaps: u64,
    pub gap_records: u64,
    pub stored_bytes: u64,
    /// Destinations that have changed their name since the groups were stored, in order.
    pub renames: Vec<(String, String)>,
    pub body: Body,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) enum Body {
    /// In the database, until there are enough to be worth a file.
    Inline(Vec<Group>),
    File(u64),
}

impl Bundle {
    /// The groups are in order, and there is at least one.
    pub fn new(shelf: Shelf, mut groups: Vec<Group>) -> Self {
        let range = Range::new(groups[0].range.start, groups[groups.len() - 1].range.end);
        let mut counts = BTreeMap::new();
        for group in &mut groups {
            *counts.entry(group.destination.clone()).or_default() += u64::from(group.count);
            group.range = rebase(group.range, range.start, Position::default());
        }
        Self {
            shelf,
            range,
            counts,
            gaps: groups.iter().filter(|group| group.gap_records.is_some()).count() as u64,
            gap_records: groups.iter().filter_map(|group| group.gap_records).sum(),
            stored_bytes: groups.iter().map(Group::stored_bytes).sum(),
            renames: Vec::new(),
            body: Body::Inline(groups),
        }
    }

    pub fn moved(&self, shelf: Shelf, start: Position) -> Self {
        Self { shelf, range: rebase(self.range, self.range.start, start), ..self.clone() }
    }

    pub fn letters(&self) -> u64 {
        self.counts.values().sum()
    }

    pub fn file(&self) -> Option<u64> {
        if let Body::File(number) = self.body { Some(number) } else { None }
    }

    /// Gives its stored groups the places and the names that they have now.
    pub fn resolve(&self, mut groups: Vec<Group>) -> Vec<Group> {
        for group in &mut groups {
            group.range = rebase(group.range, Position::default(), self.range.start);
            for (from, to) in &self.renames {
                if group.destination == *from {
                    group.destination.clone_from(to);
                }
            }
        }
        groups
    }
}

/// The range that lies as far past `to` as `range` lies past `from`.
fn rebase(range: Range, from: Position, to: Position) -> Range {
    let [start, end] = [range.start, range.end].map(|at| Position {
        record: at.record - from.record + to.record,
        offset: at.offset - from.offset + to.offset,
    });
    Range::new(start, end)
}
