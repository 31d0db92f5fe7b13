//! One destination's consumer, as a state machine: stage, record the intent, publish, move the cursor.

use std::io::ErrorKind;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use shipq_storage::{Consumer, Intent, Range, Stream};

use super::feed::{Feed, Tally};
use super::head_start::HeadStart;
use super::policy::Policy;
use super::schedule::Schedule;
use super::status::{Counts, DeliveryMetrics, Flush, State, Status};
use super::stream::Again;
use super::{Batch, Destination, Restage, RetryAfter};
use crate::destination::stages_files;
use crate::live_queue::LiveQueue;
use crate::pace::backoff;
use crate::process::Pipeline;
use crate::stop::Stop;

/// A server can ask for a wait, but not for one that looks like a hang.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(600);

/// The two clocks: one for the age of records, one for waits.
#[derive(Debug, Clone, Copy)]
pub struct Now {
    pub wall_us: i64,
    pub instant: Instant,
}

impl Now {
    pub fn read() -> Self {
        Self { wall_us: crate::host::now_us(), instant: Instant::now() }
    }
}

/// What to do after a step.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Next {
    /// Step again at once.
    Again,
    /// The cursor has moved: clean the queue, and step again.
    Moved,
    /// Step again when the queue changes, or at this time.
    Wait(Option<Instant>),
}

/// Everything that a [`Delivery`] is made from.
pub struct Parts {
    pub consumer: Consumer,
    pub live: Arc<LiveQueue>,
    /// Whether the sources will end, as under `--once`.
    pub will_drain: bool,
    /// The destination's type, which says whose plan an intent holds.
    pub kind: &'static str,
    pub destination: Box<dyn Destination>,
    pub pipeline: Pipeline,
    pub policy: Policy,
    pub status: Arc<Status>,
    pub metrics: DeliveryMetrics,
    pub stop: Stop,
}

pub struct Delivery {
    pub(super) feed: Arc<Feed>,
    kind: &'static str,
    pub(super) destination: Box<dyn Destination>,
    pub(super) policy: Policy,
    pub(super) metrics: DeliveryMetrics,
    pub(super) schedule: Schedule,
    pub(super) open: Option<Open>,
    pub(super) trouble: Option<Trouble>,
    /// The range that was last given to the destination.
    pub(super) attempted: Option<(Stream, Range)>,
}

/// The batch of the stored intent.
pub(super) struct Open {
    pub batch: Batch,
    counts: Counts,
    started: Instant,
    /// Set once it has arrived, so that a failure to move the cursor doesn't send it again.
    pub landed: Option<Tally>,
}

/// Failures in a row.
pub(super) struct Trouble {
    pub since: Instant,
    pub reason: String,
    failures: u32,
    retry_at: Instant,
}

impl Delivery {
    pub fn new(parts: Parts, now: Now) -> Self {
        let Parts { consumer, live, will_drain, kind, destination, pipeline, policy, status, metrics, stop } = parts;
        *status.error.lock() = None;
        Self {
            feed: Arc::new(Feed::new(consumer, live, pipeline, status, stages_files(kind), stop)),
            kind,
            destination,
            policy,
            metrics,
            schedule: Schedule::new(policy, will_drain, now.instant),
            open: None,
            trouble: None,
            attempted: None,
        }
    }

    /// Does the next thing, and commits at most one change to the intent or the cursor.
    pub fn step(&mut self, now: Now) -> Next {
        let begun = Instant::now();
        let flush = self.feed.status.move_flush(Flush::Asked, Flush::Taken);
        if flush {
            self.feed.status.flush_before.store(self.feed.consumer.pending(self.input()).range.end.record, Relaxed);
        }
        if self.feed.consumer.state().paused {
            // Time on hold doesn't count towards giving up.
            self.trouble = None;
            return self.wait(State::Paused, None);
        }
        if let Some(trouble) = self.trouble.as_ref().filter(|trouble| !flush && trouble.retry_at > now.instant) {
            return self.wait(State::Retrying, Some(trouble.retry_at));
        }
        match self.attempt(now) {
            Ok(next) => next,
            Err(_) if self.feed.stop.is_stopped() => Next::Wait(None),
            Err(error) => self.failed(&error, now.instant + begun.elapsed()),
        }
    }

    fn attempt(&mut self, now: Now) -> Result<Next> {
        let state = self.feed.consumer.settle()?;
        if self.open.as_ref().map(|open| open.batch.id()) != state.intent.as_ref().map(|intent| intent.id) {
            self.open = state.intent.as_ref().map(|intent| self.resume(intent));
        }
        if let Some(intent) = &state.intent {
            ensure!(
                intent.kind == self.kind || !stages_files(&intent.kind),
                "a batch that was staged when this destination had the type `{}` may be partly published; restore \
                 that type until it is delivered, or send it again with `qctl restage`",
                intent.kind
            );
            if intent.kind != self.kind {
                self.feed.consumer.discard()?;
                return Ok(Next::Again);
            }
        }
        if let Some(next) = self.relieve(&state, now)? {
            return Ok(next);
        }
        match &state.intent {
            Some(intent) => self.publish(intent),
            None => self.start(&state, now),
        }
    }

    fn resume(&self, intent: &Intent) -> Open {
        let batch = Batch::new(intent.id, intent.stream, intent.range, self.feed.clone());
        let mut counts = Counts::default();
        counts.add(&Tally { kept: intent.delivered, ..Tally::default() });
        Open { batch, counts, started: Instant::now(), landed: None }
    }

    pub(super) fn stage(&mut self, stream: Stream, range: Range, head_start: Option<HeadStart>) -> Result<Next> {
        self.working();
        self.attempted = Some((stream, range));
        self.feed.reading_at(stream, range.start);
        let (started, id) = (Instant::now(), uuid::Uuid::now_v7().as_u128());
        let mut batch = Batch::new(id, stream, range, self.feed.clone());
        batch.head_start = head_start;
        let plan = self.destination.stage(&mut batch)?;
        let tally = batch.take_tally()?;
        let mut counts = Counts::default();
        counts.add(&tally);
        let intent =
            Intent { id, kind: self.kind.to_owned(), stream, range: batch.range(), plan, delivered: tally.kept };
        self.open = Some(Open { batch, counts, started, landed: None });
        match self.feed.consumer.begin(intent, tally.letters) {
            Ok(()) | Err(shipq_storage::Error::CursorMoved { .. }) => Ok(Next::Again),
            Err(error) => Err(error.into()),
        }
    }

    fn publish(&mut self, intent: &Intent) -> Result<Next> {
        self.working();
        let Some(open) = &mut self.open else { return Ok(Next::Again) };
        if open.landed.is_none() {
            if let Err(error) = self.destination.publish(&mut open.batch, &intent.plan) {
                if error.is::<Restage>() {
                    self.feed.consumer.discard()?;
                    if error.is::<Again>() {
                        return Ok(Next::Again);
                    }
                }
                return Err(error);
            }
            open.landed = Some(open.batch.take_tally()?);
        }
        self.finish(intent)
    }

    /// Moves the cursor past a batch that has landed.
    pub(super) fn finish(&mut self, intent: &Intent) -> Result<Next> {
        let Some(Open { landed: Some(tally), counts, started, .. }) = &mut self.open else { return Ok(Next::Again) };
        self.feed.consumer.finish(intent.delivered + tally.kept, tally.letters.clone())?;
        counts.add(tally);
        self.metrics.record(*counts);
        self.metrics.seconds.observe(started.elapsed().as_secs_f64());
        tracing::debug!(from = %intent.range.start, to = %intent.range.end, "delivered");
        self.destination.finished(&intent.plan);
        self.schedule.batch_finished(*started);
        (self.open, self.attempted) = (None, None);
        self.recovered(self.feed.consumer.state().last_error.is_some())?;
        Ok(Next::Moved)
    }

    pub(super) fn recovered(&mut self, error_is_stored: bool) -> Result<()> {
        if let Some(trouble) = self.trouble.take() {
            tracing::info!(failures = trouble.failures, "delivering again");
        }
        *self.feed.status.error.lock() = None;
        if error_is_stored {
            self.feed.consumer.set_last_error(None)?;
        }
        Ok(())
    }

    fn failed(&mut self, error: &anyhow::Error, now: Instant) -> Next {
        let reason = format!("{error:#}");
        self.metrics.retries.inc();
        if is_disk_full(error) {
            self.feed.consumer.release_reserve();
            self.schedule.squeeze(self.attempted.map(|(_, range)| range));
        }
        let (since, failures) =
            self.trouble.as_ref().map_or((now, 1), |old| (old.since, old.failures.saturating_add(1)));
        // An outage is logged at its 1st, 2nd, 4th, 8th... failure, and stored once: `qctl` can show it after a stop.
        if failures.is_power_of_two() {
            tracing::warn!(failures, "cannot deliver; the data stays queued: {reason}");
        }
        if failures == 1 {
            self.feed.consumer.set_last_error(Some(reason.clone())).ok();
        }
        let asked = error.downcast_ref::<RetryAfter>().map_or(Duration::ZERO, |after| after.0.min(MAX_RETRY_AFTER));
        let mut retry_at = now + backoff(failures).max(asked);
        if let Some(limit) = self.policy.give_up_after.filter(|&limit| since + limit > now) {
            retry_at = retry_at.min(since + limit);
        }
        *self.feed.status.error.lock() = Some(reason.clone());
        self.feed.status.move_flush(Flush::Taken, Flush::Failed);
        self.trouble = Some(Trouble { since, reason, failures, retry_at });
        self.wait(State::Retrying, Some(retry_at))
    }

    pub(super) fn input(&self) -> Stream {
        self.feed.consumer.input().stream()
    }

    fn working(&self) {
        *self.feed.status.state.lock() = if self.trouble.is_some() { State::Retrying } else { State::Delivering };
    }

    pub(super) fn wait(&self, state: State, until: Option<Instant>) -> Next {
        match state {
            State::Idle | State::Batching if self.input() == Stream::Records => self.feed.place.hungry(),
            _ => self.feed.place.away(),
        }
        *self.feed.status.state.lock() = state;
        Next::Wait(until)
    }
}

fn is_disk_full(error: &anyhow::Error) -> bool {
    error.chain().any(|cause| {
        match (cause.downcast_ref::<std::io::Error>(), cause.downcast_ref::<shipq_storage::Error>()) {
            (Some(io), _) => matches!(io.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded),
            (_, storage) => storage.is_some_and(shipq_storage::Error::is_disk_full),
        }
    })
}
