//! One turn at a file: read on from the offset, find the records, and decide what a pause means.

use std::io;
use std::ops::Range;

use super::batch::Batch;
use super::content::Content;
use super::disk::{Micros, Now, SECOND};
use super::frame::{Codec, Flaw, Flush, Framer, Framing, Records, Resume};
use super::identity::{Bytes, WINDOW_BYTES};
use super::track::{Checkpoint, Trail};

/// When the system won't say whether a rotated or deleted file has a writer, it is given this long to write more.
pub const LINGER: Micros = 5 * SECOND;
const LONGEST_BOM: u64 = 3;

#[derive(Debug, Clone)]
pub struct Reading {
    pub framing: Framing,
    pub flush_after: Micros,
    pub partial_line_timeout: Micros,
    pub poll_interval: Micros,
    pub once: bool,
}

/// Where reading stands. It can be dropped at any time and made again from the checkpoint.
pub struct Cursor {
    position: u64,
    /// The bytes just before `position` that are not yet part of a record.
    carry: Vec<u8>,
    framer: Framer,
}

impl Cursor {
    fn open(content: &mut Content, saved: &Checkpoint, codec: Codec) -> io::Result<Self> {
        let mut head = [0; LONGEST_BOM as usize];
        let count = content.read_at(0, &mut head)?;
        let (codec, bom) = codec.for_file(&head[..count]);
        let (bom, unit) = (bom as u64, codec.unit() as u64);
        let (position, resume) = match saved.resume {
            _ if saved.offset <= bom => (bom, Resume::RecordStart),
            // Dropping the record that holds the byte before the offset is right wherever the offset falls.
            Resume::Skip => (line_start(content, codec, (saved.offset - 1) / unit * unit)?.max(bom), Resume::Skip),
            resume => (saved.offset, resume),
        };
        Ok(Self { position, carry: Vec::new(), framer: Framer::new(codec, resume) })
    }

    /// How to go on from `offset` so that no half line ships.
    pub fn resume_at(content: &mut Content, offset: u64) -> io::Result<Resume> {
        let before = &mut [0; 2][..offset.min(2) as usize];
        content.read_at(offset - before.len() as u64, before)?;
        Ok(if matches!(before, [] | [.., b'\n'] | [b'\n', 0]) { Resume::RecordStart } else { Resume::Skip })
    }

    pub fn carried_bytes(&self) -> usize {
        self.carry.len()
    }
}

/// The start of the line that holds the code unit at `offset`, looking back a window at most.
fn line_start(content: &mut Content, codec: Codec, offset: u64) -> io::Result<u64> {
    let start = offset.saturating_sub(WINDOW_BYTES);
    let before = &mut [0; WINDOW_BYTES as usize][..(offset - start) as usize];
    content.read_at(start, before)?;
    let line_feed = before.chunks(codec.unit()).rposition(|unit| unit == codec.line_ends().0);
    Ok(start + line_feed.map_or(0, |index| (index + 1) * codec.unit()) as u64)
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stop {
    /// There is more to read.
    More,
    /// Nothing to do until the file changes, or until this steady time.
    Idle(Option<Micros>),
    /// All is read, and no more is expected.
    Finished,
    Overwritten,
}

/// What a turn found. The records are in the list that it was given.
pub struct Outcome {
    pub stop: Stop,
    /// Where the records' data is among the batch's spare bytes.
    pub data: Range<usize>,
    pub codec: Codec,
    /// Something that people should know about the file.
    pub warning: Option<&'static str>,
}

pub struct Turn<'a> {
    pub reading: &'a Reading,
    pub now: Now,
    pub chunk_bytes: usize,
    /// A later file is waiting behind this one.
    pub superseded: bool,
    pub batch: &'a mut Batch,
    pub records: &'a mut Records,
}

impl Turn<'_> {
    /// Reads an open trail until it has a record or the file ends. If the file was overwritten, nothing has changed.
    pub fn take(&mut self, trail: &mut Trail) -> io::Result<Outcome> {
        let content = trail.content.as_mut().ok_or(io::ErrorKind::NotFound)?;
        let cursor = match &mut trail.cursor {
            Some(cursor) => cursor,
            none => none.insert(Cursor::open(content, &trail.saved, self.reading.framing.codec)?),
        };
        let (mut position, mut framer, first_position) = (cursor.position, cursor.framer.clone(), cursor.position);
        let end = cursor.carry.len().max(WINDOW_BYTES as usize);
        let mut data = end - cursor.carry.len()..end;
        self.batch.spare(end)[data.clone()].copy_from_slice(&cursor.carry);
        let (consumed, pause) = loop {
            let Some(count) = self.read_chunk(trail, position, data.end)? else {
                return Ok(Outcome { stop: Stop::Overwritten, data: 0..0, codec: framer.codec, warning: None });
            };
            (position, data.end) = (position + count as u64, data.end + count);
            let pause = if count < self.chunk_bytes { self.pause(trail, position)? } else { None };
            let flush = pause.map_or(Flush::Nothing, |pause| pause.flush(self.reading));
            let bytes = &mut self.batch.spare(data.end)[data.clone()];
            let consumed = framer.frame(&self.reading.framing, bytes, flush, self.records);
            if consumed > 0 || count < self.chunk_bytes {
                break (consumed, pause);
            }
        };
        let bytes = &self.batch.spare(data.end)[data.clone()];
        let oddity = (first_position == 0).then(|| oddity(bytes, framer.codec)).flatten();
        let cursor = Cursor { position, carry: bytes[consumed..].to_vec(), framer };
        let stop = pause.map_or(Stop::More, |pause| pause.stop(self.reading, &cursor, self.now));
        let flaw = pause
            .filter(|pause| pause.idle >= LINGER || stop == Stop::Finished || self.reading.once)
            .and_then(|pause| pause.decoding_flaw);
        if let (Some(flaw), Stop::Finished, Some(last)) = (flaw, stop, self.records.spans.last())
            && last.range().end == bytes.len()
            && self.records.flaws.last().is_none_or(|&(index, _)| index + 1 < self.records.spans.len())
        {
            self.records.flaws.push((self.records.spans.len() - 1, Flaw::Other(flaw)));
        }
        let outcome = Outcome {
            stop,
            data: data.start..data.start + consumed,
            codec: cursor.framer.codec,
            warning: flaw.or(oddity),
        };
        settle(trail, cursor, stop);
        Ok(outcome)
    }

    /// Frames the bytes that a lost trail had read and not yet queued.
    pub fn take_last(&mut self, trail: &mut Trail) -> Option<Outcome> {
        let Cursor { position, carry, mut framer } = trail.cursor.take()?;
        let bytes = self.batch.spare(carry.len());
        bytes.copy_from_slice(&carry);
        framer.frame(&self.reading.framing, bytes, Flush::Everything, self.records);
        if !carry.is_empty() {
            (trail.saved.offset, trail.saved.resume) = (position, Resume::RecordStart);
        }
        Some(Outcome { stop: Stop::Finished, data: 0..carry.len(), codec: framer.codec, warning: None })
    }

    /// Reads at `position` into the spare bytes from `at` on. None if the file no longer holds what was seen.
    fn read_chunk(&mut self, trail: &mut Trail, position: u64, at: usize) -> io::Result<Option<usize>> {
        let content = trail.content.as_mut().ok_or(io::ErrorKind::NotFound)?;
        // The fingerprint needs the window before the new bytes.
        let overlap = position.min(WINDOW_BYTES);
        let buffer = &mut self.batch.spare(at + self.chunk_bytes)[at - overlap as usize..];
        let count = content.read_at(position - overlap, buffer)?;
        let stat = content.handle().stat()?;
        // Checked after the read, so that nothing read across a truncation counts.
        if count < overlap as usize || (!content.is_compressed() && !trail.saved.fingerprint.ends_in(content)?) {
            return Ok(None);
        }
        if !content.is_compressed() {
            trail.note(stat);
        }
        trail.saved.fingerprint.extend(position - overlap, &buffer[..count]);
        let end = position - overlap + count as u64;
        if end > trail.reached {
            (trail.reached, trail.grew_at) = (end, self.now.steady);
        }
        Ok(Some(count - overlap as usize))
    }

    /// The facts about a file that has been read to its end. None if it has grown since.
    fn pause(&self, trail: &mut Trail, position: u64) -> io::Result<Option<Pause>> {
        let content = trail.content.as_ref().ok_or(io::ErrorKind::NotFound)?;
        let mut idle = self.now.steady - trail.grew_at;
        if self.reading.once {
            idle = idle.max(self.now.wall - trail.saved.modified);
        }
        let left_behind = trail.rotated || trail.held || self.superseded;
        let (compressed, decoding_flaw) = (content.is_compressed(), content.flaw());
        let asks = !compressed && (left_behind || self.reading.once);
        let has_writer = if asks { content.handle().has_writer() } else { None };
        // The writer may have added its last bytes just before it closed the file.
        if asks || compressed {
            let stat = content.handle().stat()?;
            if stat.size > if compressed { trail.saved.size } else { position } {
                trail.note(stat);
                return Ok(None);
            }
        }
        Ok(Some(Pause { idle, left_behind, held: trail.held, has_writer, compressed, decoding_flaw }))
    }
}

/// Moves the checkpoint up to the cursor.
fn settle(trail: &mut Trail, cursor: Cursor, stop: Stop) {
    let saved = &mut trail.saved;
    let consumed = cursor.position - cursor.carry.len() as u64;
    if consumed >= saved.offset {
        (saved.offset, saved.resume) = (consumed, cursor.framer.resume);
        if saved.resume == Resume::RecordStart && !saved.compressed {
            saved.marks.note(consumed, &saved.fingerprint);
        }
    }
    if saved.compressed && stop == Stop::Finished {
        saved.drained_at = Some(saved.size);
        saved.damaged = trail.content.as_ref().is_some_and(|content| content.flaw().is_some());
        (trail.content, trail.cursor) = (None, None);
    } else {
        // The first bytes may yet turn out to be a byte-order mark.
        trail.cursor = (cursor.position >= LONGEST_BOM || saved.offset > 0).then_some(cursor);
    }
}

/// What the start of a file shows to be wrong with reading it as lines.
fn oddity(start: &[u8], codec: Codec) -> Option<&'static str> {
    let head = || start.iter().skip_while(|&&byte| byte == 0).take(4096);
    if codec == Codec::Raw || codec.unit() > 1 {
        None
    } else if head().any(|&byte| byte == 0) {
        Some("it holds zero bytes: it is binary, or UTF-16 that needs `encoding`")
    } else if head().filter(|&&byte| byte == b'\r').count() > 2 && !start.contains(&b'\n') {
        Some("its lines end in a carriage return alone, so they ship as one record; only LF and CRLF end a line")
    } else {
        None
    }
}

/// The facts about a file that has no more to read for now.
#[derive(Debug, Clone, Copy, Default)]
struct Pause {
    idle: Micros,
    /// Its writer is expected to have moved on to another file.
    left_behind: bool,
    held: bool,
    has_writer: Option<bool>,
    compressed: bool,
    decoding_flaw: Option<&'static str>,
}

impl Pause {
    fn is_final(self, reading: &Reading) -> bool {
        match (self.compressed, self.has_writer) {
            (true, _) => self.decoding_flaw.is_none() || self.idle >= reading.partial_line_timeout,
            (false, Some(has_writer)) => !has_writer,
            (false, None) => self.left_behind && self.idle >= LINGER,
        }
    }

    fn flush(self, reading: &Reading) -> Flush {
        if self.is_final(reading) || self.idle >= reading.partial_line_timeout.max(reading.record_timeout()) {
            Flush::Everything
        } else if self.idle >= reading.flush_after {
            Flush::Record
        } else {
            Flush::Nothing
        }
    }

    fn stop(self, reading: &Reading, cursor: &Cursor, now: Now) -> Stop {
        if self.is_final(reading) {
            return Stop::Finished;
        }
        let is_open = !cursor.carry.is_empty() || self.compressed;
        let timeouts = [
            cursor.framer.has_open_record().then_some(reading.flush_after),
            is_open.then_some(reading.partial_line_timeout),
            self.compressed.then_some(LINGER),
        ];
        let waits = timeouts.into_iter().flatten().map(|timeout| timeout - self.idle).filter(|&wait| wait > 0);
        // Nothing announces a change to a deleted file, or that a writer elsewhere has closed one.
        let poll = (self.held || (is_open && self.left_behind)).then_some(reading.poll_interval);
        Stop::Idle(waits.chain(poll).min().map(|wait| now.steady + wait))
    }
}

impl Reading {
    fn record_timeout(&self) -> Micros {
        if self.framing.multiline.is_some() { self.flush_after } else { 0 }
    }
}
