//! A destination's place in the queue: reading from it here, moving it in `cursor`.

mod cursor;
mod state;

use std::sync::Arc;

use parking_lot::Mutex;
pub use state::{Backlog, ConsumerOptions, ConsumerState, Input, Intent, Start};

use crate::error::{Error, Result};
use crate::letters::shelf::Shelf;
use crate::state::{StoredConsumer, Transaction};
use crate::{Position, Queue, Range, Reader, Stream};

#[derive(Debug, Clone)]
pub struct Consumer {
    queue: Arc<Queue>,
    name: Arc<str>,
    /// The arrival time at the cursor, which costs a read and is asked for at every wake-up.
    oldest: Arc<Mutex<Option<(Moment, i64)>>>,
}

/// What the arrival time at a cursor depends on: the cursor, and for letters, which can be taken away, their totals.
type Moment = (Position, [u64; 2]);

impl Queue {
    /// Registers a consumer, or picks up the stored one. From then on it holds the records it has not delivered,
    /// running or not, until it is removed.
    pub fn consumer(self: &Arc<Self>, name: &str, options: ConsumerOptions) -> Result<Consumer> {
        let is_new = self.update(|transaction| {
            let stored = transaction.consumer(name).ok();
            let is_new = stored.is_none();
            let mut consumer = match stored {
                Some(stored) if stored.input == options.input => stored,
                Some(_) => {
                    let why = "its cursor is in another stream; give it a new name, or remove its stored state";
                    return Err(Error::Invalid(format!("cannot change the input of destination {name:?}: {why}")));
                }
                None => self.new_consumer(transaction, options),
            };
            consumer.skippable = options.skippable;
            transaction.put_consumer(name, consumer);
            Ok(is_new)
        })?;
        if is_new {
            self.try_checkpoint(&mut self.store.lock());
        }
        self.stored_consumer(name)
    }

    /// A consumer that is already registered, with the options it has.
    pub fn stored_consumer(self: &Arc<Self>, name: &str) -> Result<Consumer> {
        let consumer = Consumer { queue: self.clone(), name: name.into(), oldest: Arc::default() };
        consumer.stored().map(|_| consumer)
    }

    fn new_consumer(&self, transaction: &mut Transaction<'_>, options: ConsumerOptions) -> StoredConsumer {
        let (head, start) = (&mut transaction.head, self.stats().start);
        let cursor = match (options.input, options.start) {
            (Input::Records, Start::End) if start.record >= head.orphaned_until => head.end,
            (Input::Records, _) => start,
            (Input::DeadLetters, Start::End) => head.letters.end(Shelf::SHIPPABLE),
            (Input::DeadLetters, Start::Beginning) => Position::default(),
        };
        StoredConsumer {
            state: ConsumerState { cursor, ..ConsumerState::default() },
            input: options.input,
            skippable: options.skippable,
            replay_shelf: head.letters.new_shelf(),
            format_1_letters: Vec::new(),
        }
    }
}

impl Consumer {
    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn queue(&self) -> &Arc<Queue> {
        &self.queue
    }

    pub fn input(&self) -> Input {
        self.stored().map_or(Input::Records, |stored| stored.input)
    }

    /// The state as last known, with no I/O. To act on it, use [`Self::settle`].
    pub fn state(&self) -> ConsumerState {
        let dead_letters = self.queue.view.lock().state.head.letters.counts.get(&*self.name).copied().unwrap_or(0);
        ConsumerState { dead_letters, ..self.stored().map(|stored| stored.state.clone()).unwrap_or_default() }
    }

    /// The state that a crash would leave. A `begin`, `finish` or `advance_over` that failed may have taken effect
    /// all the same, and this finds out. It does no I/O unless something has failed.
    pub fn settle(&self) -> Result<ConsumerState> {
        self.queue.settle()?;
        self.stored().map(|_| self.state())
    }

    /// Empty for a stream that this consumer does not read.
    pub fn pending(&self, stream: Stream) -> Backlog {
        let Some(stored) = self.stored().ok().filter(|stored| stored.reads(stream)) else { return Backlog::default() };
        let range = Range::new(stored.state.cursor_of(stream), self.end(&stored, stream));
        let of_letter = |shelf| Ok(self.queue.group_at(shelf, range.start.record)?.map(|group| group.time_us));
        let oldest_us = match stored.shelf(stream) {
            _ if range.is_empty() => Ok(None),
            Some(shelf) if stream == Stream::Replay => of_letter(shelf),
            Some(shelf) => {
                let stats = self.queue.stats();
                self.remembered((range.start, [stats.dead_letters, stats.dead_letter_bytes]), || of_letter(shelf))
            }
            None => self.remembered((range.start, [0; 2]), || self.oldest_record_us(range.start).map(Some)),
        };
        // If it cannot be read, it is due now: the batch will meet the error and report it.
        match oldest_us.unwrap_or_else(|_| Some(self.queue.stats().oldest_received_us.unwrap_or(0))) {
            Some(time_us) => Backlog { range, oldest_received_us: Some(time_us) },
            None => Backlog { range: Range::new(range.start, range.start), oldest_received_us: None },
        }
    }

    fn remembered(&self, moment: Moment, read: impl FnOnce() -> Result<Option<i64>>) -> Result<Option<i64>> {
        let mut oldest = self.oldest.lock();
        match *oldest {
            Some((known, time_us)) if known == moment => Ok(Some(time_us)),
            _ => read().inspect(|time_us| *oldest = time_us.map(|time_us| (moment, time_us))),
        }
    }

    fn oldest_record_us(&self, cursor: Position) -> Result<i64> {
        // Where only a gap is left there is no time to be had, and no reason to wait.
        let stored_us = self.queue.received_at(cursor)?.or(self.queue.stats().oldest_received_us);
        Ok(stored_us.unwrap_or_else(|| self.queue.shared.fs.now_us()))
    }

    /// Where a batch of about `max_bytes` from `from` ends. It has at least one record if there is one.
    pub fn plan(&self, stream: Stream, from: Position, max_bytes: u64) -> Result<Position> {
        let stored = self.stored()?;
        match stored.shelf(stream) {
            Some(shelf) => self.queue.plan_shelf(shelf, Range::new(from, self.end(&stored, stream)), max_bytes),
            None => self.queue.plan_log(from, max_bytes),
        }
    }

    /// Purged and replayed letters leave holes in their streams, so a range of those can yield nothing.
    pub fn read(&self, stream: Stream, range: Range) -> Reader {
        let stored = self.stored().ok();
        let queue = self.queue.clone();
        match stream {
            Stream::Records => Reader::of_log(queue, range, stored.map_or(0, |stored| stored.state.rewinds)),
            _ => Reader::of_shelf(queue, range, stored.and_then(|stored| stored.shelf(stream)).unwrap_or(Shelf::NONE)),
        }
    }

    /// Frees the disk's reserve after staging has met ENOSPC. Sources are refused until there is room to take
    /// it back.
    pub fn release_reserve(&self) {
        self.queue.shared.reserve.release_for_staging();
    }

    fn end(&self, stored: &StoredConsumer, stream: Stream) -> Position {
        stored.end(stream, &self.queue.view.lock().state.head)
    }

    fn stored(&self) -> Result<Arc<StoredConsumer>> {
        let stored = self.queue.view.lock().state.consumers.get(&*self.name).cloned();
        stored.ok_or_else(|| Error::NotFound { kind: "destination", name: self.name.to_string() })
    }
}

impl StoredConsumer {
    fn reads(&self, stream: Stream) -> bool {
        stream == Stream::Replay || stream == self.input.stream()
    }

    fn shelf(&self, stream: Stream) -> Option<Shelf> {
        match stream {
            Stream::Records => None,
            Stream::Replay => Some(self.replay_shelf),
            Stream::DeadLetters => Some(Shelf::SHIPPABLE),
        }
    }

    fn end(&self, stream: Stream, head: &crate::state::Head) -> Position {
        self.shelf(stream).map_or(head.end, |shelf| head.letters.end(shelf))
    }
}
