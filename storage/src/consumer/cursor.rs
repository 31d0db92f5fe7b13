//! The transactions that move a cursor. Each is all or nothing, dead letters included.

use super::{Consumer, Input, Intent};
use crate::error::{Error, Result};
use crate::letters::builder::Packed;
use crate::letters::bundle::Group;
use crate::state::{StoredConsumer, Transaction};
use crate::{DeadLetters, Position, Range, Stream};

const MAX_ERROR_BYTES: usize = 4096;

impl Consumer {
    /// Records that a batch is staged, with the letters that staging made. They count once it finishes.
    pub fn begin(&self, intent: Intent, letters: DeadLetters) -> Result<()> {
        let letters = letters.pack();
        self.update(|transaction, consumer| {
            check_batch(transaction, consumer, intent.stream, intent.range)?;
            self.hold(transaction, consumer, intent.stream, letters)?;
            consumer.state.intent = Some(intent);
            Ok(())
        })
    }

    /// Moves the cursor past the published intent. `delivered` is the whole batch's count; `letters` are added to
    /// those given to `begin`.
    pub fn finish(&self, delivered: u64, letters: DeadLetters) -> Result<()> {
        let letters = letters.pack();
        self.update(|transaction, consumer| {
            let Some(Intent { stream, range, .. }) = consumer.state.intent else {
                return Err(Error::Invalid(format!("destination {:?} has no batch to finish", self.name)));
            };
            self.hold(transaction, consumer, stream, letters)?;
            move_cursor(transaction, consumer, stream, range.end, delivered);
            Ok(())
        })
    }

    /// Forgets the intent and its letters, if there is one. The cursor stays.
    pub fn discard(&self) -> Result<()> {
        self.update(|transaction, consumer| {
            transaction.clear_shelf(consumer.held_shelf());
            consumer.state.close_intent();
            Ok(())
        })
    }

    /// Moves the cursor over records for which nothing had to be published.
    /// It must still be at the start of `range`, or a rewind that came in meanwhile would be undone.
    pub fn advance_over(&self, stream: Stream, range: Range, delivered: u64, letters: DeadLetters) -> Result<()> {
        let letters = letters.pack();
        self.update(|transaction, consumer| {
            check_batch(transaction, consumer, stream, range)?;
            self.hold(transaction, consumer, stream, letters)?;
            move_cursor(transaction, consumer, stream, range.end, delivered);
            Ok(())
        })
    }

    /// Moves the cursor back, so that records are delivered again under new ids. With an intent open, it takes
    /// effect when that ends.
    pub fn rewind(&self, to: Position) -> Result<()> {
        self.update(|_, consumer| {
            let (start, cursor) = (self.queue.stats().start, consumer.state.cursor);
            if consumer.input == Input::DeadLetters {
                let why = "it ships dead letters, which have no positions in the queue; a new name gets them all again";
                return Err(Error::Invalid(format!("cannot rewind destination {:?}: {why}", self.name)));
            }
            if to.record < start.record {
                return Err(Error::Invalid(format!("position {to} is no longer stored; the queue starts at {start}")));
            }
            if to.record > cursor.record {
                let name = &self.name;
                return Err(Error::Invalid(format!("destination {name:?} is at position {cursor}, before {to}")));
            }
            consumer.state.rewind_to = Some(to);
            if consumer.state.intent.is_none() {
                consumer.state.close_intent();
            }
            Ok(())
        })?;
        // A rebuilt state must not hand out the ids of an earlier pass.
        self.queue.try_checkpoint(&mut self.queue.store.lock());
        Ok(())
    }

    pub fn set_paused(&self, paused: bool) -> Result<()> {
        if self.settle()?.paused != paused {
            self.update(|_, consumer| {
                consumer.state.paused = paused;
                Ok(())
            })?;
            self.queue.try_checkpoint(&mut self.queue.store.lock());
        }
        Ok(())
    }

    /// No I/O if it is unchanged.
    pub fn set_last_error(&self, error: Option<String>) -> Result<()> {
        let error = error.map(|text| text[..text.floor_char_boundary(MAX_ERROR_BYTES)].to_owned());
        if self.stored()?.state.last_error == error {
            return Ok(());
        }
        self.update(|_, consumer| {
            consumer.state.last_error = error;
            Ok(())
        })
    }

    fn hold(
        &self,
        transaction: &mut Transaction<'_>,
        consumer: &StoredConsumer,
        stream: Stream,
        letters: Vec<Packed>,
    ) -> Result<()> {
        let (time_us, epoch) = (self.queue.shared.fs.now_us(), self.queue.letter_epoch);
        let groups: Vec<_> = letters.into_iter().map(|packed| Group::new(packed, &self.name, time_us, epoch)).collect();
        // Letters from the other two streams replace or drain stored ones, and holding those up would wedge both.
        if stream == Stream::Records {
            transaction.make_room_for(&groups)?;
        }
        groups.into_iter().for_each(|group| transaction.shelve_group(consumer.held_shelf(), group));
        Ok(())
    }

    fn update(&self, change: impl FnOnce(&mut Transaction<'_>, &mut StoredConsumer) -> Result<()>) -> Result<()> {
        self.queue.update(|transaction| {
            let mut consumer = transaction.consumer(&self.name)?;
            change(transaction, &mut consumer)?;
            transaction.put_consumer(&self.name, consumer);
            Ok(())
        })
    }
}

fn check_batch(transaction: &Transaction<'_>, consumer: &StoredConsumer, stream: Stream, range: Range) -> Result<()> {
    let (cursor, end) = (consumer.state.cursor_of(stream), consumer.end(stream, &transaction.head));
    if consumer.state.intent.is_some() {
        Err(Error::Invalid("the last batch is neither finished nor discarded".to_owned()))
    } else if range.start.record != cursor.record {
        Err(Error::CursorMoved { start: range.start.record, cursor: cursor.record })
    } else if !consumer.reads(stream) || !(cursor.record..=end.record).contains(&range.end.record) {
        Err(Error::Invalid(format!("positions {} to {} are not pending in {stream:?}", range.start, range.end)))
    } else {
        Ok(())
    }
}

fn move_cursor(
    transaction: &mut Transaction<'_>,
    consumer: &mut StoredConsumer,
    stream: Stream,
    to: Position,
    delivered: u64,
) {
    if stream == Stream::Replay {
        transaction.drop_replayed(consumer.replay_shelf, to.record);
        consumer.state.replay_cursor = to;
    } else {
        consumer.state.cursor = to;
    }
    consumer.state.delivered += delivered;
    transaction.shelve_held(consumer);
    consumer.state.close_intent();
}
