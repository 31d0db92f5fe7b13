//! The stored form of a group of letters: an index and the raw records, each compressed, so that listing the
//! reasons needn't touch the records.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::codec::{decode, encode};
use crate::{Letter, Origin, RecordId, Span};

/// An entry with its origin, reason and raw bytes.
pub(crate) type Record<'a> = (&'a Entry, &'a Arc<Origin>, &'a str, &'a [u8]);

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Entry {
    /// Its place in the group's range, which outlasts the purging of its neighbours.
    pub slot: u32,
    pub id: RecordId,
    /// 0 for a sibling that shares the raw bytes of the entry before it.
    pub len: u32,
    pub received_us: i64,
    /// These two are indexes into the tables of the [`Index`].
    pub origin: u32,
    pub reason: u32,
    /// If what was refused is itself a letter on its way to a table of them, that letter.
    pub subject: Option<Letter>,
}

impl Entry {
    /// Whether both are parts of one split record.
    fn is_sibling_of(&self, other: &Entry) -> bool {
        self.id.part.is_some() && other.id.part.is_some() && RecordId { part: other.id.part, ..self.id } == other.id
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Index {
    pub origins: Vec<Arc<Origin>>,
    pub reasons: Vec<Arc<str>>,
    pub entries: Vec<Entry>,
}

impl Index {
    pub fn unpack(blob: &[u8]) -> Option<Self> {
        let index: Self = decode(&lz4_flex::block::decompress_size_prepended(split(blob)?.0).ok()?)?;
        let is_sound = |entry: &Entry| {
            (entry.origin as usize) < index.origins.len() && (entry.reason as usize) < index.reasons.len()
        };
        index.entries.iter().all(is_sound).then_some(index)
    }

    pub fn reason(&self, entry: &Entry) -> &Arc<str> {
        &self.reasons[entry.reason as usize]
    }

    /// Each entry, with the place of its record in the data.
    pub fn spans(&self) -> impl Iterator<Item = (&Entry, Span)> {
        self.entries.iter().scan((None, Span::default()), |(previous, span), entry| {
            let shares =
                previous.replace(entry).is_some_and(|previous| entry.len == 0 && entry.is_sibling_of(previous));
            if !shares {
                *span = Span { start: span.start + span.len, len: entry.len };
            }
            Some((entry, *span))
        })
    }

    fn records<'a>(&'a self, data: &'a [u8]) -> impl Iterator<Item = Record<'a>> {
        let origin = |entry: &Entry| &self.origins[entry.origin as usize];
        self.spans().map(move |(entry, span)| (entry, origin(entry), &**self.reason(entry), &data[span.range()]))
    }
}

fn split(blob: &[u8]) -> Option<(&[u8], &[u8])> {
    let (index_bytes, rest) = blob.split_first_chunk()?;
    rest.split_at_checked(u32::from_le_bytes(*index_bytes) as usize)
}

/// A blob, decompressed. The records lie end to end in `data`.
#[derive(Debug)]
pub(crate) struct Contents {
    pub index: Index,
    pub data: Bytes,
}

impl Contents {
    pub fn unpack(blob: &[u8]) -> Option<Self> {
        let (index, data) = (Index::unpack(blob)?, lz4_flex::block::decompress_size_prepended(split(blob)?.1).ok()?);
        let len: usize = index.entries.iter().map(|entry| entry.len as usize).sum();
        (len == data.len()).then(|| Self { index, data: data.into() })
    }

    /// A blob of just the entries that `keep` picks. With `renumber`, their slots close up.
    pub fn select(&self, keep: impl Fn(&Entry) -> bool, renumber: bool) -> Draft {
        let mut draft = Draft::default();
        for (entry, origin, reason, raw) in self.index.records(&self.data).filter(|(entry, ..)| keep(entry)) {
            let slot = if renumber { draft.len() as u32 } else { entry.slot };
            draft.push(Entry { slot, ..entry.clone() }, origin, reason, raw);
        }
        draft
    }
}

/// A blob being filled.
#[derive(Debug, Clone, Default)]
pub(crate) struct Draft {
    index: Index,
    data: Vec<u8>,
    reason_ids: HashMap<Arc<str>, u32>,
    table_bytes: usize,
}

impl Draft {
    pub fn len(&self) -> usize {
        self.index.entries.len()
    }

    pub fn raw_bytes(&self) -> usize {
        self.data.len()
    }

    pub fn records(&self) -> impl Iterator<Item = Record<'_>> {
        self.index.records(&self.data)
    }

    /// The memory it holds.
    pub fn bytes(&self) -> usize {
        self.data.len() + self.table_bytes + self.len() * size_of::<Entry>()
    }

    /// Whether `entry` would share the raw bytes of the last one.
    pub fn ends_with_sibling_of(&self, entry: &Entry) -> bool {
        self.index.entries.last().is_some_and(|last| entry.is_sibling_of(last))
    }

    /// Fills in the entry's length, origin and reason.
    pub fn push(&mut self, entry: Entry, origin: &Arc<Origin>, reason: &str, raw: &[u8]) {
        let origins = &mut self.index.origins;
        if origins.last().is_none_or(|last| !Arc::ptr_eq(last, origin) && last != origin) {
            self.table_bytes += origin.fields.iter().map(|(name, value)| name.len() + value.len()).sum::<usize>();
            origins.push(origin.clone());
        }
        let origin = origins.len() as u32 - 1;
        let reason = self.reason_id(reason);
        let raw = if self.ends_with_sibling_of(&entry) { &[] } else { raw };
        self.index.entries.push(Entry { len: raw.len() as u32, origin, reason, ..entry });
        self.data.extend_from_slice(raw);
    }

    fn reason_id(&mut self, reason: &str) -> u32 {
        if let Some(last) = self.index.entries.last().filter(|last| **self.index.reason(last) == *reason) {
            return last.reason;
        }
        if let Some(&id) = self.reason_ids.get(reason) {
            return id;
        }
        let (id, reason) = (self.index.reasons.len() as u32, Arc::<str>::from(reason));
        self.table_bytes += reason.len();
        self.index.reasons.push(reason.clone());
        self.reason_ids.insert(reason, id);
        id
    }

    pub fn pack(&self) -> Vec<u8> {
        let index = lz4_flex::block::compress_prepend_size(&encode(&self.index));
        [&(index.len() as u32).to_le_bytes()[..], &index, &lz4_flex::block::compress_prepend_size(&self.data)].concat()
    }

    /// Empties it and keeps its buffers.
    pub fn clear(&mut self) {
        self.index.origins.clear();
        self.index.reasons.clear();
        self.index.entries.clear();
        self.data.clear();
        self.reason_ids.clear();
        self.table_bytes = 0;
    }
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;

    fn sound_draft(rng: &mut Rng) -> Draft {
        let (mut draft, origin) = (Draft::default(), Arc::default());
        for slot in 0..rng.u32(1..5) {
            let id = RecordId { record: rng.u64(..2), part: rng.bool().then_some(slot), ..RecordId::default() };
            let entry = Entry { slot, id, len: 0, received_us: 1, origin: 0, reason: 0, subject: None };
            draft.push(entry, &origin, ["a", "b"][rng.usize(..2)], &b"record"[id.record as usize..]);
        }
        draft
    }

    fn listed(draft: &Draft) -> Vec<(RecordId, &str, &[u8])> {
        draft.records().map(|(entry, _, reason, raw)| (entry.id, reason, raw)).collect()
    }

    #[test]
    fn fuzz_a_blob_comes_back_and_damage_never_points_outside_it() {
        let mut unpacked = 0;
        for seed in 0..2000 {
            let mut rng = Rng::with_seed(seed);
            let draft = sound_draft(&mut rng);
            let mut blob = draft.pack();
            assert_eq!(listed(&Contents::unpack(&blob).unwrap().select(|_| true, false)), listed(&draft));

            // Past the sizes at the front, which only decide how much is allocated.
            let at = rng.usize(8..8 + split(&blob).unwrap().0.len() - 4);
            blob[at] = rng.u8(..) >> rng.u8(..8);
            let Some(contents) = Contents::unpack(&blob) else { continue };
            assert_eq!(contents.select(|_| true, false).len(), contents.index.entries.len(), "seed {seed}");
            unpacked += 1;
        }
        assert!(unpacked > 100, "too few got past the first check");
    }
}
