//! Reading a range of a stream.

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Bytes;

use super::Queue;
use crate::block::Ids;
use crate::error::Result;
use crate::letters::shelf::Shelf;
use crate::log::frame::{Body, Header};
use crate::log::scan::{Scan, Step};
use crate::{Block, Gap, GapCause, Item, Origin, Position, Range};

/// About how much one run holds.
const RUN_BYTES: u64 = 1 << 20;
/// A frame of more records is read as several blocks, or one frame of tiny records would encode to many megabytes.
const MAX_BLOCK_RECORDS: usize = 8192;

/// Walks the committed frames from a position on, across segments.
#[derive(Debug)]
pub(crate) struct Walk {
    at: Position,
    scan: Option<Scan>,
}

impl Walk {
    pub fn new(from: Position) -> Self {
        Self { at: from, scan: None }
    }

    pub fn next(&mut self, queue: &Queue) -> Result<Option<Step>> {
        loop {
            if let Some(step) = self.scan.as_mut().map(Scan::next).transpose()?.flatten() {
                self.at = match &step {
                    Step::Frame(header) => header.end(),
                    Step::Gap(gap) => gap.range.end,
                };
                return Ok(Some(step));
            }
            self.scan = None;
            let view = queue.view.lock();
            let (layout, log_id, at) = (&view.state.layout, view.state.head.log_id, self.at);
            if at.offset < layout.start().offset {
                self.at = layout.start();
                return Ok(Some(Step::Gap(Gap::new(at, self.at, GapCause::Evicted))));
            }
            let extent = layout.find(|start| start.offset <= at.offset).filter(|extent| at.offset < extent.end.offset);
            drop(view);
            let Some(extent) = extent else { return Ok(None) };
            let scan = Scan::open(&queue.files, &queue.buffers, log_id, extent, at)?;
            // A file that was evicted a moment ago is not damage.
            let evicted = scan.is_missing() && at.offset < queue.view.lock().state.layout.start().offset;
            self.scan = (!evicted).then_some(scan);
        }
    }

    /// The body of the frame that `next` has just given, or the gap that its damage makes.
    pub fn body(&mut self, header: &Header) -> Result<Result<Body, Gap>> {
        let scan = self.scan.as_mut().expect("a frame comes from a scan");
        Ok(scan.body(header)?.ok_or_else(|| scan.damage(header.start, header.end())))
    }

    fn uncache(&self, queue: &Queue, header: &Header) {
        self.scan.iter().for_each(|scan| queue.uncache_read(scan, header));
    }

    /// Keeps a copy of the segment that `next` has just found damage in.
    pub fn keep_evidence(&self, queue: &Queue) {
        if let Some(scan) = &self.scan {
            queue.files.keep_copy(scan.extent().start);
        }
    }
}

#[derive(Debug)]
enum Source {
    Log { walk: Walk, rewinds: u32, origin: Option<(Bytes, Arc<Origin>)> },
    Shelf(Shelf),
}

/// Yields the items of a range in order, in runs of about 1 MiB. It ends after its first error.
#[derive(Debug)]
pub struct Reader {
    queue: Arc<Queue>,
    /// What is left to read.
    range: Range,
    source: Source,
    /// What is left of the latest frame.
    pieces: VecDeque<Block>,
    failed: bool,
}

impl Queue {
    /// Reads committed records without being a consumer.
    pub fn read(self: &Arc<Self>, range: Range) -> Reader {
        Reader::of_log(self.clone(), range, 0)
    }
}

impl Reader {
    pub(crate) fn of_log(queue: Arc<Queue>, range: Range, rewinds: u32) -> Self {
        let source = Source::Log { walk: Walk::new(range.start), rewinds, origin: None };
        Self { queue, range, source, pieces: VecDeque::new(), failed: false }
    }

    pub(crate) fn of_shelf(queue: Arc<Queue>, range: Range, shelf: Shelf) -> Self {
        Self { queue, range, source: Source::Shelf(shelf), pieces: VecDeque::new(), failed: false }
    }

    /// Where the next run starts. Once all is read, that is the end of the range.
    pub fn position(&self) -> Position {
        if self.range.is_empty() { self.range.end } else { self.range.start }
    }

    fn run(&mut self) -> Result<Vec<Item>> {
        let (mut items, mut bytes) = (Vec::new(), 0);
        // Stopping a little short keeps a frame of nearly a whole run from being paired with a second.
        while !self.range.is_empty() && bytes < RUN_BYTES * 3 / 4 {
            let known = items.len();
            let Some(next) = self.step(&mut items)? else { break };
            bytes += items[known..].iter().map(weight).sum::<u64>();
            self.range.start = self.range.start.max(next);
        }
        Ok(items)
    }

    /// Adds the next block, gap or group of letters, and returns the position after it.
    fn step(&mut self, items: &mut Vec<Item>) -> Result<Option<Position>> {
        if let Some(piece) = self.pieces.pop_front() {
            let end = piece.range.end;
            items.push(Item::Block(piece));
            return Ok(Some(end));
        }
        let (queue, range) = (&*self.queue, self.range);
        let (walk, rewinds, last_origin) = match &mut self.source {
            Source::Log { walk, rewinds, origin } => (walk, *rewinds, origin),
            Source::Shelf(shelf) => return queue.read_shelf(*shelf, range, items).map(Some),
        };
        let gap = match walk.next(queue)? {
            None => return Ok(None),
            Some(Step::Gap(gap)) => gap,
            Some(Step::Frame(header)) if overlap(Range::new(header.start, header.end()), range).is_empty() => {
                return Ok(Some(header.end()));
            }
            Some(Step::Frame(header)) => match walk.body(&header)? {
                Ok(body) => {
                    if header.end() <= range.end {
                        walk.uncache(queue, &header);
                    }
                    let origin = shared_origin(&body, last_origin);
                    let block = block(&header, body, origin, range, rewinds);
                    if block.len() > MAX_BLOCK_RECORDS {
                        self.pieces.extend(pieces(&block));
                        return self.step(items);
                    }
                    items.push(Item::Block(block));
                    return Ok(Some(header.end()));
                }
                Err(gap) => gap,
            },
        };
        if gap.cause != GapCause::Evicted {
            walk.keep_evidence(queue);
        }
        let lost = overlap(gap.range, range);
        items.extend((!lost.is_empty()).then(|| Item::Gap(Gap::new(lost.start, lost.end, gap.cause))));
        Ok(Some(gap.range.end))
    }
}

impl Iterator for Reader {
    type Item = Result<Vec<Item>>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.failed {
            return None;
        }
        let start = self.range.start;
        let run = self.run();
        if run.is_err() {
            (self.failed, self.range.start) = (true, start);
        }
        run.map(|items| (!items.is_empty()).then_some(items)).transpose()
    }
}

/// What an item counts for in a run. The charge for each record keeps a run of tiny ones from encoding to far more.
fn weight(item: &Item) -> u64 {
    match item {
        Item::Block(block) => block.bytes() + 48 * block.len() as u64 + 128,
        Item::Gap(_) => 128,
    }
}

fn overlap(a: Range, b: Range) -> Range {
    Range::new(a.start.max(b.start), a.end.min(b.end))
}

/// Frames in a row mostly have one origin, which is then decoded once.
fn shared_origin(body: &Body, last: &mut Option<(Bytes, Arc<Origin>)>) -> Arc<Origin> {
    last.take_if(|(encoded, _)| *encoded != body.origin);
    let decode = || (Bytes::copy_from_slice(&body.origin), Arc::new(body.decode_origin().unwrap_or_default()));
    last.get_or_insert_with(decode).1.clone()
}

/// The pieces share the block's data. For a block of the log, whose ids follow from its range.
fn pieces(block: &Block) -> impl Iterator<Item = Block> {
    (0..).step_by(MAX_BLOCK_RECORDS).zip(block.spans.chunks(MAX_BLOCK_RECORDS)).map(|(first, spans)| Block {
        origin: block.origin.clone(),
        received_us: block.received_us,
        data: block.data.clone(),
        spans: spans.to_vec(),
        range: Range::new(block.position(first), block.position(first + spans.len())),
        ids: block.ids.clone(),
    })
}

fn block(header: &Header, body: Body, origin: Arc<Origin>, wanted: Range, rewinds: u32) -> Block {
    let range = overlap(Range::new(header.start, header.end()), wanted);
    let mut spans = body.spans;
    spans.truncate((range.end.record - header.start.record) as usize);
    spans.drain(..(range.start.record - header.start.record) as usize);
    let ids = Ids::Queued { epoch: header.epoch, rewinds };
    Block { origin, received_us: header.received_us, data: body.data, spans, range, ids }
}
