//! Reads a range of the queue and runs it through the processors and an encoder, on several threads and in order.

use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};

use anyhow::{Context as _, Result};
use parking_lot::Mutex;
use shipq_storage::{Block, Consumer, DeadLetters, Item, Position, Range, Stream};

use super::{Encoder, Refusal, Status};
use crate::live_queue::LiveQueue;
use crate::lockstep::Place;
use crate::process::{Outcome, Pipeline, Worker};
use crate::stop::Stop;

/// A thread is worth starting only for this much input.
const BYTES_PER_THREAD: u64 = 2 << 20;
/// A run that grows past this, as one of split records can, is handed over in several chunks.
const CHUNK_BYTES: usize = 4 << 20;

/// What became of the records of a range.
#[derive(Default)]
pub struct Tally {
    pub kept: u64,
    pub kept_bytes: u64,
    pub filtered: u64,
    pub filtered_bytes: u64,
    pub refused_bytes: u64,
    pub lost: u64,
    pub gaps: u64,
    pub letters: DeadLetters,
}

impl Tally {
    pub fn add(&mut self, other: Tally) {
        self.kept += other.kept;
        self.kept_bytes += other.kept_bytes;
        self.filtered += other.filtered;
        self.filtered_bytes += other.filtered_bytes;
        self.refused_bytes += other.refused_bytes;
        self.lost += other.lost;
        self.gaps += other.gaps;
        self.letters.append(other.letters);
    }

    pub fn add_gap(&mut self, gap: &shipq_storage::Gap) {
        tracing::error!("{gap}");
        self.lost += gap.records;
        self.gaps += 1;
        self.letters.push_gap(gap);
    }
}

/// A run of blocks, or a part of one, encoded.
pub struct Encoded<C> {
    pub chunk: C,
    pub tally: Tally,
    pub end: Position,
}

pub struct Feed {
    pub consumer: Consumer,
    pub stop: Stop,
    pub live: Arc<LiveQueue>,
    pub status: Arc<Status>,
    pub place: Place,
    /// Whether it works at the speed of a core, as a destination that stages files does, and not at a server's.
    pub sets_pace: bool,
    pipeline: Pipeline,
    /// Kept between batches for the keys and buffers that they have learned.
    idle: Mutex<Vec<Worker>>,
}

impl Feed {
    pub fn new(
        consumer: Consumer,
        live: Arc<LiveQueue>,
        pipeline: Pipeline,
        status: Arc<Status>,
        sets_pace: bool,
        stop: Stop,
    ) -> Self {
        Self {
            consumer,
            stop,
            place: live.lockstep.add_consumer(),
            sets_pace,
            live,
            pipeline,
            status,
            idle: Mutex::default(),
        }
    }

    pub fn run<E: Encoder>(
        &self,
        stream: Stream,
        range: Range,
        make: impl FnMut() -> E,
        sink: impl FnMut(Encoded<E::Chunk>) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        let runs = self.consumer.read(stream, range).map(|run| Ok(run?));
        self.run_over(stream, runs, range.bytes(), make, sink)
    }

    pub fn run_over<E: Encoder>(
        &self,
        stream: Stream,
        runs: impl Iterator<Item = Result<Vec<Item>>> + Send,
        expected_bytes: u64,
        mut make: impl FnMut() -> E,
        mut sink: impl FnMut(Encoded<E::Chunk>) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        let threads = (expected_bytes / BYTES_PER_THREAD).min(crate::host::threads() as u64) as usize;
        let reader = runs.inspect(|run| run.iter().for_each(|run| self.reading_at(stream, end_of(run))));
        if threads < 2 {
            return self.with_worker(|worker| {
                let mut encoder = make();
                for run in reader {
                    if self.encode(worker, &mut encoder, &run?, &mut sink)?.is_break() {
                        break;
                    }
                }
                Ok(())
            });
        }

        // A thread reads its own run, which is then hot in its cache. It queues the place for its result while it
        // still holds the reader, so results come out in order and at most `threads + 2` runs are in memory.
        let reader = Mutex::new(reader);
        std::thread::scope(|scope| {
            let (places, in_order) = mpsc::sync_channel(threads);
            for _ in 0..threads {
                let (reader, places, mut encoder, span) = (&reader, places.clone(), make(), tracing::Span::current());
                let work = move |worker: &mut Worker| {
                    let _entered = span.enter();
                    loop {
                        let (result, place) = mpsc::sync_channel(2);
                        let mut reader = reader.lock();
                        let Some(run) = reader.next().filter(|_| places.send(place).is_ok()) else { break };
                        drop(reader);
                        let send = |encoded| Ok(result.send(Ok(Some(encoded))).map_or(Break(()), Continue));
                        let flow = run.and_then(|run| self.encode(worker, &mut encoder, &run, send));
                        result.send(flow.map(|_| None)).ok();
                    }
                };
                std::thread::Builder::new().name("encode".into()).spawn_scoped(scope, || self.with_worker(work))?;
            }
            drop(places);
            for place in in_order {
                while let Some(encoded) = place.recv().context("an encoder thread died")?? {
                    if sink(encoded)?.is_break() {
                        return Ok(());
                    }
                }
            }
            Ok(())
        })
    }

    /// Lets sources keep in step with this consumer, unless it is failing.
    pub fn reading_at(&self, stream: Stream, position: Position) {
        match stream {
            Stream::Records if self.sets_pace && self.status.error.lock().is_none() => {
                self.place.reading_at(position.offset)
            }
            _ => self.place.away(),
        }
    }

    fn with_worker<T>(&self, work: impl FnOnce(&mut Worker) -> T) -> T {
        let mut worker = self.idle.lock().pop().unwrap_or_else(|| self.pipeline.worker());
        let result = work(&mut worker);
        self.idle.lock().push(worker);
        result
    }

    fn encode<E: Encoder>(
        &self,
        worker: &mut Worker,
        encoder: &mut E,
        run: &[Item],
        mut sink: impl FnMut(Encoded<E::Chunk>) -> Result<ControlFlow<()>>,
    ) -> Result<ControlFlow<()>> {
        let mut hand_over = |draft: &mut Draft<'_, E>, end| {
            self.stop.check()?;
            self.status.runs_encoded.fetch_add(1, Relaxed);
            draft.bytes = 0;
            sink(Encoded { chunk: draft.encoder.take()?, tally: std::mem::take(&mut draft.tally), end })
        };
        let mut draft = Draft { encoder, tally: Tally::default(), bytes: 0 };
        for item in run {
            let block = match item {
                Item::Block(block) => block,
                Item::Gap(gap) => {
                    draft.tally.add_gap(gap);
                    continue;
                }
            };
            let (mut flow, mut previous) = (Ok(Continue(())), None);
            worker.run(block, |index, outcome| {
                // A batch may end with any chunk, so each ends between two records of the queue.
                if previous.is_none_or(|previous| previous < index) {
                    previous = Some(index);
                    if draft.bytes >= CHUNK_BYTES && matches!(flow, Ok(Continue(()))) {
                        flow = hand_over(&mut draft, block.position(index));
                    }
                }
                if matches!(flow, Ok(Continue(()))) {
                    draft.add(block, index, outcome);
                }
            });
            if flow?.is_break() {
                return Ok(Break(()));
            }
        }
        hand_over(&mut draft, end_of(run))
    }
}

/// A run is never empty.
fn end_of(run: &[Item]) -> Position {
    run.last().map(|item| item.range().end).unwrap_or_default()
}

/// The chunk that is being filled.
struct Draft<'e, E> {
    encoder: &'e mut E,
    tally: Tally,
    /// About how large its records are.
    bytes: usize,
}

impl<E: Encoder> Draft<'_, E> {
    #[inline]
    fn add(&mut self, block: &Block, index: usize, outcome: Outcome<'_>) {
        let (tally, bytes) = (&mut self.tally, u64::from(block.spans[index].len));
        let mut refuse = |part, reason: &str| {
            tally.refused_bytes += bytes;
            tally.letters.push(block, index, part, reason);
        };
        match outcome {
            Outcome::Keep(record) => match self.encoder.push(record) {
                Ok(()) => {
                    self.bytes += if record.part().is_some() { record.size() } else { bytes as usize };
                    tally.kept += 1;
                    tally.kept_bytes += bytes;
                }
                Err(Refusal(reason)) => refuse(record.part(), &reason),
            },
            Outcome::Filtered { .. } => {
                tally.filtered += 1;
                tally.filtered_bytes += bytes;
            }
            Outcome::Dead { reason, part, .. } => refuse(part, reason),
        }
    }
}
