//! Segment files: their names, their headers, and the list of them that makes a log.

use std::collections::VecDeque;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::codec::{seal, unseal};
use crate::error::{IoContext, Result};
use crate::fs::FileSystem;
use crate::fs::bad_blocks::BadBlocks;
use crate::{Position, Range};

const MAGIC: &[u8; 8] = b"shipqseg";
pub(crate) const FILE_HEADER_BYTES: u64 = 24;
const DAMAGED_SUFFIX: &str = ".damaged";
const DAMAGED_COPIES: usize = 8;

/// A segment ends where the next begins.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Segment {
    pub start: Position,
    /// The earliest and latest receive times of its records, once it has any.
    pub received_us: Option<(i64, i64)>,
}

impl Segment {
    pub fn new(start: Position) -> Self {
        Self { start, received_us: None }
    }

    pub fn note_received(&mut self, time_us: i64) {
        let (first, last) = self.received_us.unwrap_or((time_us, time_us));
        self.received_us = Some((first.min(time_us), last.max(time_us)));
    }
}

/// Where the segment that starts at `start` keeps the byte at a logical offset.
pub(crate) fn file_offset(start: Position, offset: u64) -> u64 {
    FILE_HEADER_BYTES + (offset - start.offset)
}

/// The segments of a log that ends at `end`.
#[derive(Debug, Clone, Default)]
pub(crate) struct Layout {
    pub segments: VecDeque<Segment>,
    pub end: Position,
}

impl Layout {
    pub fn start(&self) -> Position {
        self.segments.front().map_or(self.end, |segment| segment.start)
    }

    pub fn extent(&self, index: usize) -> Range {
        Range::new(self.segments[index].start, self.segments.get(index + 1).map_or(self.end, |next| next.start))
    }

    /// The extent of the last segment whose start satisfies `not_after`.
    pub fn find(&self, not_after: impl Fn(Position) -> bool) -> Option<Range> {
        let index = self.segments.partition_point(|segment| not_after(segment.start)).checked_sub(1)?;
        Some(self.extent(index))
    }

    /// Adds a segment at the end, or updates the last.
    pub fn put(&mut self, segment: Segment) {
        match self.segments.back_mut() {
            Some(last) if last.start.offset == segment.start.offset => *last = segment,
            _ => self.segments.push_back(segment),
        }
    }
}

/// A queue's directory, seen as its segment files.
#[derive(Debug, Clone)]
pub(crate) struct SegmentDir {
    pub fs: Arc<dyn FileSystem>,
    pub dir: PathBuf,
    pub bad_blocks: Arc<BadBlocks>,
}

impl SegmentDir {
    /// See [`BadBlocks::waiting`].
    pub fn waiting(&self) -> Self {
        Self { bad_blocks: self.bad_blocks.waiting(), ..self.clone() }
    }

    pub fn path(&self, start: Position) -> PathBuf {
        self.dir.join(format!("{:020}-{:020}.seg", start.offset, start.record))
    }

    /// The starts of the segment files, in order.
    pub fn list(&self) -> Result<Vec<Position>> {
        let parse = |name: &String| {
            let (offset, record) = name.strip_suffix(".seg")?.split_once('-')?;
            let start = Position { record: record.parse().ok()?, offset: offset.parse().ok()? };
            self.path(start).ends_with(name).then_some(start)
        };
        let mut starts: Vec<_> = self.fs.list(&self.dir).during("list", &self.dir)?.iter().filter_map(parse).collect();
        starts.sort_by_key(|start| (start.offset, start.record));
        Ok(starts)
    }

    pub fn remove(&self, start: Position) -> Result<()> {
        let path = self.path(start);
        self.fs.remove_file(&path).if_present("remove", &path).map(drop)
    }

    pub fn file_header(log_id: u64) -> Vec<u8> {
        seal(MAGIC, &log_id.to_le_bytes())
    }

    /// The log that a file says it belongs to, or `None` if it or its header is missing or damaged.
    pub fn log_id(&self, start: Position) -> Result<Option<u64>> {
        let path = self.path(start);
        let Some(file) = self.bad_blocks.open(&path)? else { return Ok(None) };
        let header = self.bad_blocks.salvage(&*file, &path, 0, FILE_HEADER_BYTES as usize).during("read", &path)?;
        Ok(unseal(MAGIC, &header, &path)?.and_then(|id| id.try_into().ok()).map(u64::from_le_bytes))
    }

    pub fn keep_copy(&self, start: Position) {
        self.keep_copy_of(&self.path(start));
    }

    /// Keeps a damaged file past its clean-up, as a second link so that a full disk is no obstacle.
    pub fn keep_copy_of(&self, path: &Path) {
        let copy = path.with_added_extension(&DAMAGED_SUFFIX[1..]);
        match self.fs.hard_link(path, &copy) {
            Ok(()) => tracing::error!("{} is damaged; a copy is kept as {}", path.display(), copy.display()),
            Err(error) if matches!(error.kind(), ErrorKind::AlreadyExists | ErrorKind::NotFound) => return,
            Err(error) => tracing::error!("{} is damaged, and no copy can be kept: {error}", path.display()),
        }
        if let Err(error) = self.drop_old_copies(&path.extension().unwrap_or_default().to_string_lossy()) {
            tracing::warn!("{error}");
        }
    }

    fn drop_old_copies(&self, extension: &str) -> Result<()> {
        let mut copies = self.fs.list(&self.dir).during("list", &self.dir)?;
        copies.retain(|name| name.ends_with(&format!("{extension}{DAMAGED_SUFFIX}")));
        copies.sort();
        for name in copies.iter().rev().skip(DAMAGED_COPIES) {
            let path = self.dir.join(name);
            self.fs.remove_file(&path).during("remove", &path)?;
        }
        Ok(())
    }
}
