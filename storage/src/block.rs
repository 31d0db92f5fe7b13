//! What goes into the queue and what comes out of it.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::{Position, Range, RecordId};

/// One record's place in a block's data.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Span {
    pub start: u32,
    pub len: u32,
}

impl Span {
    #[inline]
    pub fn range(self) -> std::ops::Range<usize> {
        self.start as usize..self.start as usize + self.len as usize
    }
}

/// What all the records of a block have in common.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Origin {
    pub source: String,
    /// How to decode the records. It means nothing to the queue.
    pub format: u8,
    pub fields: Vec<(String, String)>,
    /// Why these records could not be read cleanly.
    pub error: Option<String>,
}

/// Records to append, still in the source's own buffer.
#[derive(Debug, Clone, Copy)]
pub struct NewBlock<'a> {
    pub origin: &'a Origin,
    pub received_us: i64,
    pub data: &'a [u8],
    /// They ascend without overlap. Bytes between them, such as newlines, are stored too.
    pub spans: &'a [Span],
}

impl NewBlock<'_> {
    /// As [`Block::bytes`].
    pub fn bytes(&self) -> u64 {
        spanned_bytes(self.spans)
    }
}

/// A change to a source's stored state, committed with the blocks that it comes with.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct StateUpdate {
    pub key: Vec<u8>,
    /// `None` deletes the key.
    pub value: Option<Vec<u8>>,
}

/// Why a record became a dead letter.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Letter {
    /// The id that the record had when it was refused.
    pub id: RecordId,
    pub destination: Arc<str>,
    pub reason: Arc<str>,
    pub time_us: i64,
}

/// Consecutive records of a stream that share an origin.
#[derive(Debug, Clone)]
pub struct Block {
    pub origin: Arc<Origin>,
    pub received_us: i64,
    pub data: Bytes,
    pub spans: Vec<Span>,
    pub(crate) range: Range,
    pub(crate) ids: Ids,
}

#[derive(Debug, Clone)]
pub(crate) enum Ids {
    /// The records' numbers are their positions.
    Queued { epoch: u64, rewinds: u32 },
    /// One for each span.
    Replayed(Vec<Letter>),
    /// The letters are themselves the records. They have ids of their own, since two destinations can refuse
    /// the same record.
    Shipped(Vec<(RecordId, Letter)>),
}

impl Block {
    /// A block that belongs to no queue. Its records are numbered from zero.
    pub fn new(origin: impl Into<Arc<Origin>>, received_us: i64, data: impl Into<Bytes>, spans: Vec<Span>) -> Self {
        let data = data.into();
        let range = Range::new(Position::default(), Position { record: spans.len() as u64, offset: data.len() as u64 });
        Self { origin: origin.into(), received_us, data, spans, range, ids: Ids::Queued { epoch: 0, rewinds: 0 } }
    }

    /// Makes the records dead letters, as the replay stream yields them.
    pub fn with_letters(mut self, letters: Vec<Letter>) -> Self {
        assert_eq!(letters.len(), self.len(), "one letter for each record");
        self.ids = Ids::Replayed(letters);
        self
    }

    /// Makes the records dead letters, as the dead-letter stream yields them.
    pub fn with_shipped_letters(mut self, letters: Vec<Letter>) -> Self {
        assert_eq!(letters.len(), self.len(), "one letter for each record");
        self.ids = Ids::Shipped(letters.into_iter().enumerate().map(|(i, letter)| (self.id(i), letter)).collect());
        self
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.spans.len()
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.spans.is_empty()
    }

    #[inline]
    pub fn raw(&self, index: usize) -> &[u8] {
        &self.data[self.spans[index].range()]
    }

    #[inline]
    pub fn id(&self, index: usize) -> RecordId {
        match self.ids {
            Ids::Queued { epoch, rewinds } => {
                RecordId { epoch, record: self.range.start.record + index as u64, part: None, rewinds }
            }
            Ids::Replayed(ref letters) => letters[index].id,
            Ids::Shipped(ref letters) => letters[index].0,
        }
    }

    /// Present on the two dead-letter streams.
    #[inline]
    pub fn letter(&self, index: usize) -> Option<&Letter> {
        match &self.ids {
            Ids::Queued { .. } => None,
            Ids::Replayed(letters) => letters.get(index),
            Ids::Shipped(letters) => letters.get(index).map(|(_, letter)| letter),
        }
    }

    /// Whether the letters are what is to be delivered, rather than the records in them. True of everything that
    /// a consumer of dead letters reads, its own replays included.
    pub fn ships_letters(&self) -> bool {
        matches!(self.ids, Ids::Shipped(_))
    }

    /// Where the block lies in its stream.
    pub fn range(&self) -> Range {
        self.range
    }

    /// The position just before record `index`; `len()` gives the block's end.
    pub fn position(&self, index: usize) -> Position {
        if index >= self.len() {
            return self.range.end;
        }
        Position { record: self.range.start.record + index as u64, offset: self.range.start.offset }
    }

    /// The size of its records, with the separators between them.
    pub fn bytes(&self) -> u64 {
        spanned_bytes(&self.spans)
    }
}

fn spanned_bytes(spans: &[Span]) -> u64 {
    spans
        .first()
        .zip(spans.last())
        .map_or(0, |(first, last)| last.range().end.saturating_sub(first.range().start) as u64)
}

/// Records that a reader can no longer get.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Gap {
    pub range: Range,
    pub records: u64,
    pub cause: GapCause,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum GapCause {
    /// The segment is missing, or fails its checksum at this offset in the file.
    Damage { file: PathBuf, offset: u64 },
    /// They were deleted to make room in a full queue.
    Evicted,
}

impl Gap {
    pub fn new(start: Position, end: Position, cause: GapCause) -> Self {
        let range = Range::new(start, end);
        Self { range, records: range.records(), cause }
    }
}

impl fmt::Display for Gap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} records from position {} ", self.records, self.range.start)?;
        match &self.cause {
            GapCause::Damage { file, offset } => write!(f, "are lost to damage in {} at byte {offset}", file.display()),
            GapCause::Evicted => write!(f, "were skipped because the queue was full"),
        }
    }
}

#[derive(Debug, Clone)]
pub enum Item {
    Block(Block),
    Gap(Gap),
}

impl Item {
    pub fn range(&self) -> Range {
        match self {
            Self::Block(block) => block.range,
            Self::Gap(gap) => gap.range,
        }
    }
}
