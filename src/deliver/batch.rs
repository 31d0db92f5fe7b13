//! A range of the queue on its way to a destination.

use std::collections::{BTreeMap, HashMap};
use std::ops::ControlFlow;
use std::sync::Arc;

use anyhow::Result;
use shipq_storage::{Item, Position, Range, RecordId, Stream};

use super::Encoder;
use super::feed::{Encoded, Feed, Tally};
use super::head_start::HeadStart;
use crate::stop::Stop;

/// A batch ends early once its dead letters take this much memory.
const MAX_LETTER_BYTES: usize = 16 << 20;

/// A batch holds no records: it reads them from the queue whenever it is encoded.
pub struct Batch {
    id: u128,
    stream: Stream,
    range: Range,
    feed: Arc<Feed>,
    /// While the range is still growing.
    pub(super) head_start: Option<HeadStart>,
    /// By the start of each encoded part, so that encoding a part again counts nothing twice.
    tallies: BTreeMap<Position, Tally>,
    rejected: HashMap<RecordId, Arc<str>>,
    dropped: u64,
}

impl Batch {
    pub(super) fn new(id: u128, stream: Stream, range: Range, feed: Arc<Feed>) -> Self {
        Self {
            id,
            stream,
            range,
            feed,
            head_start: None,
            tallies: BTreeMap::new(),
            rejected: HashMap::new(),
            dropped: 0,
        }
    }

    /// The intent's id: a version 7 UUID, new for each `stage` and the same for every `publish` of it.
    pub fn id(&self) -> u128 {
        self.id
    }

    pub fn stream(&self) -> Stream {
        self.stream
    }

    /// It can shrink or grow in [`Self::encode`], and is fixed once `stage` returns.
    pub fn range(&self) -> Range {
        self.range
    }

    /// How often the destination has been rewound.
    pub fn rewinds(&self) -> u32 {
        self.feed.consumer.state().rewinds
    }

    pub fn stop(&self) -> &Stop {
        &self.feed.stop
    }

    /// Where a part that starts at `from` and holds about `max_bytes` ends.
    pub fn cut(&self, from: Position, max_bytes: u64) -> Result<Position> {
        Ok(self.feed.consumer.plan(self.stream, from, max_bytes)?.min(self.range.end))
    }

    /// Streams the batch through encoders from `make` and gives `sink` their chunks in order. For `stage` only.
    ///
    /// If `sink` breaks, the batch ends with that chunk. It may also end early by itself. To start over, return an
    /// error of your own from `sink`, and call this again.
    pub fn encode<E: Encoder>(
        &mut self,
        make: impl FnMut() -> E,
        mut sink: impl FnMut(E::Chunk) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        let (mut tally, mut early_end) = (Tally::default(), None);
        let take = |encoded: Encoded<E::Chunk>| {
            tally.add(encoded.tally);
            if sink(encoded.chunk)?.is_continue() && tally.letters.bytes() < MAX_LETTER_BYTES {
                return Ok(ControlFlow::Continue(()));
            }
            early_end = Some(encoded.end);
            Ok(ControlFlow::Break(()))
        };
        match &mut self.head_start {
            Some(head_start) => self.feed.run_over(self.stream, head_start.runs(), u64::MAX, make, take)?,
            None => self.feed.run(self.stream, self.range, make, take)?,
        }
        let grown_end = self.head_start.take().and_then(|head_start| head_start.end);
        self.range.end = early_end.or(grown_end).unwrap_or(self.range.end);
        self.tallies = BTreeMap::from([(self.range.start, tally)]);
        Ok(())
    }

    /// Like [`Self::encode`] for all of one part between two cuts. For destinations that encode in `publish`.
    pub fn encode_part<E: Encoder>(
        &mut self,
        part: Range,
        make: impl FnMut() -> E,
        mut sink: impl FnMut(E::Chunk) -> Result<()>,
    ) -> Result<()> {
        let mut tally = Tally::default();
        self.feed.run(self.stream, part, make, |encoded| {
            tally.add(encoded.tally);
            sink(encoded.chunk).map(ControlFlow::Continue)
        })?;
        self.tallies.insert(part.start, tally);
        Ok(())
    }

    pub fn is_encoded(&self, part: Range) -> bool {
        self.tallies.contains_key(&part.start)
    }

    /// Dead-letters a record that was encoded, but that the server refused.
    pub fn reject(&mut self, id: RecordId, reason: impl Into<Arc<str>>) {
        self.rejected.insert(id, reason.into());
    }

    /// Sets how many encoded records count as filtered, because the config asks to discard them.
    pub fn count_dropped(&mut self, records: u64) {
        self.dropped = records;
    }

    /// Everything counted so far, with the rejected records read back and turned into dead letters.
    pub(super) fn take_tally(&mut self) -> Result<Tally> {
        let mut total = self.read_rejected()?;
        std::mem::take(&mut self.tallies).into_values().for_each(|tally| total.add(tally));
        let (rejected, dropped) = (std::mem::take(&mut self.rejected).len() as u64, std::mem::take(&mut self.dropped));
        total.kept = total.kept.saturating_sub(rejected + dropped);
        total.filtered += dropped;
        Ok(total)
    }

    fn read_rejected(&self) -> Result<Tally> {
        let mut tally = Tally::default();
        if self.rejected.is_empty() {
            return Ok(tally);
        }
        let whole = |id: RecordId| RecordId { part: None, ..id };
        let mut by_record: HashMap<RecordId, Vec<(Option<u32>, &str)>> = HashMap::new();
        for (&id, reason) in &self.rejected {
            by_record.entry(whole(id)).or_default().push((id.part, reason));
        }
        by_record.values_mut().for_each(|siblings| siblings.sort_unstable());
        for run in self.feed.consumer.read(self.stream, self.range) {
            for item in run? {
                let block = match item {
                    Item::Block(block) => block,
                    Item::Gap(gap) if !self.tallies.values().any(|tally| tally.lost > 0) => {
                        tally.add_gap(&gap);
                        continue;
                    }
                    Item::Gap(_) => continue,
                };
                for index in 0..block.len() {
                    // Replayed siblings are separate entries that share a record.
                    for (part, reason) in by_record.remove(&whole(block.id(index))).unwrap_or_default() {
                        tally.refused_bytes += block.raw(index).len() as u64;
                        tally.letters.push(&block, index, part, reason);
                    }
                }
            }
        }
        Ok(tally)
    }
}
