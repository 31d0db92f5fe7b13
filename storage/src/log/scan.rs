//! Walks the frames of one segment, stepping over damage.

use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;

use super::buffers::Buffers;
use super::frame::{Body, HEADER_BYTES, Header, MAGIC};
use super::segment::{SegmentDir, file_offset};
use crate::error::{IoContext, Result};
use crate::fs::File;
use crate::fs::bad_blocks::BadBlocks;
use crate::{Gap, GapCause, Position, Range};

/// Enough that a walk over the headers of small frames isn't one system call each.
const HEADER_WINDOW_BYTES: usize = 8 << 10;
const WINDOW_BYTES: usize = 512 << 10;
/// A frame this long gets a read of its own, so that little is ever read twice.
const LARGE_FRAME_BYTES: usize = 64 << 10;

#[derive(Debug)]
pub(crate) enum Step {
    /// The header is sound. The body has not been looked at.
    Frame(Header),
    Gap(Gap),
}

#[derive(Debug)]
pub(crate) struct Scan {
    path: Box<Path>,
    /// A missing file reads as an empty one.
    file: Option<Arc<dyn File>>,
    bad_blocks: Arc<BadBlocks>,
    log_id: u64,
    extent: Range,
    at: Position,
    buffers: Buffers,
    window: Bytes,
    window_offset: u64,
}

impl Scan {
    /// `from` must be the position of a frame in `extent`, or of a record in one.
    pub fn open(dir: &SegmentDir, buffers: &Buffers, log_id: u64, extent: Range, from: Position) -> Result<Self> {
        let path = dir.path(extent.start).into_boxed_path();
        let file = dir.bad_blocks.open(&path)?;
        Ok(Self {
            path,
            file,
            bad_blocks: dir.bad_blocks.clone(),
            log_id,
            extent,
            at: from,
            buffers: buffers.clone(),
            window: Bytes::new(),
            window_offset: 0,
        })
    }

    pub fn extent(&self) -> Range {
        self.extent
    }

    pub fn is_missing(&self) -> bool {
        self.file.is_none()
    }

    pub fn next(&mut self) -> Result<Option<Step>> {
        let from = self.at;
        if from.offset >= self.extent.end.offset {
            return Ok(None);
        }
        if let Some(header) = self.header_at(from.offset)? {
            self.at = header.end();
            return Ok(Some(Step::Frame(header)));
        }
        self.at = self.next_header_after(from.offset)?.map_or(self.extent.end, |header| header.start);
        Ok(Some(Step::Gap(self.damage(from, self.at))))
    }

    /// `None` if the body is damaged.
    pub fn body(&mut self, header: &Header) -> Result<Option<Body>> {
        let len = header.body_bytes as usize;
        let ahead = if len < LARGE_FRAME_BYTES { WINDOW_BYTES } else { len + HEADER_BYTES };
        Ok(Body::decode(header, &self.fetch(header.start.offset + HEADER_BYTES as u64, len, ahead)?))
    }

    /// Lets the cache go of this frame and those before it.
    pub fn done_with(&self, header: &Header) {
        self.file.iter().for_each(|file| file.done_with(file_offset(self.extent.start, header.end().offset)));
    }

    pub fn damage(&self, from: Position, to: Position) -> Gap {
        let offset = file_offset(self.extent.start, from.offset);
        Gap::new(from, to, GapCause::Damage { file: self.path.to_path_buf(), offset })
    }

    fn header_at(&mut self, offset: u64) -> Result<Option<Header>> {
        let bytes = self.fetch(offset, HEADER_BYTES, HEADER_WINDOW_BYTES)?;
        Ok(Header::decode(&bytes, self.log_id, offset).filter(|header| header.end().offset <= self.extent.end.offset))
    }

    fn next_header_after(&mut self, mut offset: u64) -> Result<Option<Header>> {
        offset += 1;
        loop {
            let bytes = self.fetch(offset, WINDOW_BYTES, WINDOW_BYTES)?;
            if bytes.len() < HEADER_BYTES {
                return Ok(None);
            }
            let candidates = bytes.len() - HEADER_BYTES + 1;
            for index in (0..candidates).filter(|&index| bytes[index] == MAGIC[0]) {
                if let Some(header) = self.header_at(offset + index as u64)? {
                    return Ok(Some(header));
                }
            }
            offset += candidates as u64;
        }
    }

    /// Up to `len` bytes at a logical offset. If that takes a read, it reads `ahead` bytes.
    fn fetch(&mut self, offset: u64, len: usize, ahead: usize) -> Result<Bytes> {
        let Some(file) = &self.file else { return Ok(Bytes::new()) };
        if offset < self.window_offset || offset + len as u64 > self.window_offset + self.window.len() as u64 {
            let wanted = self.extent.end.offset.saturating_sub(offset).min(ahead as u64) as usize;
            // Dropped first, so that its buffer can serve this read.
            self.window = Bytes::new();
            let at = file_offset(self.extent.start, offset);
            let salvage = |_| self.bad_blocks.salvage(&**file, &self.path, at, wanted).map(Bytes::from);
            let read = self.buffers.read(&**file, at, wanted).or_else(salvage);
            (self.window, self.window_offset) = (read.during("read", &self.path)?, offset);
        }
        let start = (offset - self.window_offset) as usize;
        Ok(self.window.slice(start..self.window.len().min(start + len)))
    }
}
