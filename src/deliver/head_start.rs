//! A batch that is encoded while its records are still being queued.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use shipq_storage::{Item, Position, Range, Stream};

use super::feed::Feed;
use super::policy::{Policy, Waiting};
use super::status::Flush;

/// After this long without new records, the work so far is dropped, so that a waiting consumer holds nothing.
const PATIENCE: Duration = Duration::from_secs(2);

/// It follows the end of the queue until the batch is due, and ends where a batch that began then would.
pub(super) struct HeadStart {
    feed: Arc<Feed>,
    policy: Policy,
    start: Position,
    due_at: Instant,
    /// Kept between waits, so that once it has passed, every thread that reads gives up at once.
    give_up_at: Option<Instant>,
    /// Known once the batch is due.
    pub end: Option<Position>,
}

impl HeadStart {
    pub fn new(feed: Arc<Feed>, policy: Policy, start: Position, due_at: Instant) -> Self {
        Self { feed, policy, start, due_at, give_up_at: None, end: None }
    }

    /// All of the batch, from its start.
    pub fn runs(&mut self) -> impl Iterator<Item = Result<Vec<Item>>> + Send {
        let (mut read_to, mut reader) = (self.start, None::<shipq_storage::Reader>);
        std::iter::from_fn(move || {
            loop {
                if let Some(run) = reader.as_mut().and_then(Iterator::next) {
                    return Some(run.map_err(Into::into));
                }
                let end = match self.readable_past(read_to) {
                    Ok(end) if end <= read_to => return None,
                    Ok(end) => end,
                    Err(error) => return Some(Err(error)),
                };
                reader = Some(self.feed.consumer.read(Stream::Records, Range::new(read_to, end)));
                read_to = end;
            }
        })
    }

    /// Waits until the queue has grown past `read_to` or the batch is due, and says how far it now reaches.
    fn readable_past(&mut self, read_to: Position) -> Result<Position> {
        let Feed { consumer, live, status, stop, .. } = &*self.feed;
        let mut changes = live.changes();
        loop {
            if let Some(end) = self.end {
                return Ok(end);
            }
            // Read before the queue's end, which an order to drain comes after.
            let is_ordered = status.drain.load(Relaxed) || *status.flush.lock() == Flush::Asked;
            let queued = consumer.pending(Stream::Records).range;
            ensure!(queued.start == self.start && !consumer.state().paused, "an operator stepped in");
            let waiting = Waiting::in_queue(consumer.queue(), queued.bytes(), Duration::ZERO);
            if is_ordered || Instant::now() >= self.due_at || self.policy.due_in(waiting).is_zero() {
                self.end = Some(consumer.plan(Stream::Records, self.start, self.policy.batch.size.0)?.max(read_to));
            } else if queued.end > read_to {
                self.give_up_at = None;
                return Ok(queued.end);
            } else {
                let give_up_at = *self.give_up_at.get_or_insert(Instant::now() + PATIENCE);
                ensure!(Instant::now() < give_up_at, "the records that were coming have not come");
                stop.block_until(give_up_at.min(self.due_at), changes.changed())?;
            }
        }
    }
}
