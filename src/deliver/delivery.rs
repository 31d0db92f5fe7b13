//! One destination's consumer, as a state machine: stage, record the intent, publish, move the cursor.

use std::io::ErrorKind;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use shipq_storage::{Consumer, ConsumerState, Intent, Position, Range, Stream};

use super::feed::{Feed, Tally};
use super::head_start::HeadStart;
use super::policy::{Policy, Waiting};
use super::status::{Counts, DeliveryMetrics, Flush, State, Status};
use super::stream::Again;
use super::{Batch, Destination, Restage, RetryAfter};
use crate::destination::stages_files;
use crate::live_queue::LiveQueue;
use crate::pace::{RateLimit, backoff};
use crate::process::Pipeline;
use crate::stop::Stop;

/// A server can ask for a wait, but not for one that looks like a hang.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(600);
const MAINTENANCE_RETRY: Duration = Duration::from_secs(60);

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
    status: Arc<Status>,
    pub(super) metrics: DeliveryMetrics,
    rate: Option<RateLimit>,
    /// The next batch has been charged to the rate limit, up to this many bytes.
    paid_bytes: Option<u64>,
    /// A smaller limit, while a full disk refuses the usual one.
    squeezed_bytes: Option<u64>,
    /// When the backlog was first seen. It bounds the wait if the wall clock steps back.
    waiting_since: Option<Instant>,
    will_drain: bool,
    /// The cursor at which a head start has come to nothing.
    false_start: Option<Position>,
    maintain_at: Option<Instant>,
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
        let credit = policy.batch.interval.0.max(Duration::from_secs(1));
        Self {
            feed: Arc::new(Feed::new(consumer, live, pipeline, status.clone(), stop)),
            kind,
            destination,
            policy,
            status,
            metrics,
            rate: policy.bytes_per_second.map(|rate| RateLimit::new(rate, credit, now.instant)),
            paid_bytes: None,
            squeezed_bytes: None,
            waiting_since: None,
            will_drain,
            false_start: None,
            maintain_at: Some(now.instant),
            open: None,
            trouble: None,
            attempted: None,
        }
    }

    /// Does the next thing, and commits at most one change to the intent or the cursor.
    pub fn step(&mut self, now: Now) -> Next {
        let begun = Instant::now();
        let flush = self.status.move_flush(Flush::Asked, Flush::Taken);
        if flush {
            self.status.flush_before.store(self.feed.consumer.pending(self.input()).range.end.record, Relaxed);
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

    /// Stages the next batch, if one is due.
    fn start(&mut self, state: &ConsumerState, now: Now) -> Result<Next> {
        if self.trouble.is_none() && self.maintain_at.is_some_and(|at| at <= now.instant) {
            self.maintain(now);
        }
        let replay = self.feed.consumer.pending(Stream::Replay);
        let (stream, backlog) = match replay.range.is_empty() {
            true => (self.input(), self.feed.consumer.pending(self.input())),
            false => (Stream::Replay, replay),
        };
        if backlog.range.is_empty() {
            self.recovered(state.last_error.is_some())?;
            return Ok(self.wait(State::Idle, self.maintain_at));
        }
        let waiting = self.waiting(backlog.range, backlog.oldest_received_us, now);
        let due_in = self.policy.due_in(waiting);
        if stream != Stream::Replay && !due_in.is_zero() && !self.is_hurried(backlog.range) {
            let due_at = now.instant + due_in;
            if self.can_start_early(backlog.range, waiting) {
                return Ok(self.start_early(backlog.range, due_at));
            }
            return Ok(self.wait(State::Batching, Some(self.maintain_at.map_or(due_at, |at| at.min(due_at)))));
        }

        let mut max_bytes = self.policy.batch.size.0.saturating_mul(self.destination.requests_in_flight());
        if let Some(rate) = &mut self.rate {
            max_bytes = *self.paid_bytes.get_or_insert_with(|| {
                let bytes = max_bytes.min(rate.burst_bytes()).min(backlog.range.bytes());
                rate.charge(bytes, now.instant);
                bytes
            });
            let delay = rate.delay(now.instant);
            if !delay.is_zero() {
                return Ok(self.wait(State::Throttled, Some(now.instant + delay)));
            }
        }
        let max_bytes = max_bytes.min(self.squeezed_bytes.unwrap_or(u64::MAX));
        let end = self.feed.consumer.plan(stream, backlog.range.start, max_bytes)?;
        self.stage(stream, Range::new(backlog.range.start, end), None)
    }

    fn is_hurried(&self, backlog: Range) -> bool {
        let is_flushed = backlog.start.record < self.status.flush_before.load(Relaxed);
        self.trouble.is_some() || self.status.drain.load(Relaxed) || is_flushed
    }

    fn waiting(&mut self, backlog: Range, oldest_received_us: Option<i64>, now: Now) -> Waiting {
        let received = oldest_received_us.map_or(0, |received| now.wall_us.saturating_sub(received).max(0) as u64);
        let seen = now.instant - *self.waiting_since.get_or_insert(now.instant);
        Waiting::in_queue(self.feed.consumer.queue(), backlog.bytes(), Duration::from_micros(received).max(seen))
    }

    /// Only a destination that encodes while it stages has anything to do early.
    fn can_start_early(&self, backlog: Range, waiting: Waiting) -> bool {
        let is_untried = self.false_start != Some(backlog.start) && self.squeezed_bytes.is_none();
        (is_untried && self.input() == Stream::Records && stages_files(self.kind))
            && self.policy.is_worth_a_head_start(waiting, self.feed.live.lockstep.coming_bytes(), self.will_drain)
    }

    /// Whatever goes wrong is left for the batch to meet again when it is due.
    fn start_early(&mut self, backlog: Range, due_at: Instant) -> Next {
        let head_start = HeadStart::new(self.feed.clone(), self.policy, backlog.start, due_at);
        self.stage(Stream::Records, backlog, Some(head_start)).unwrap_or_else(|error| {
            tracing::debug!("a head start came to nothing: {error:#}");
            self.false_start = Some(backlog.start);
            Next::Again
        })
    }

    fn stage(&mut self, stream: Stream, range: Range, head_start: Option<HeadStart>) -> Result<Next> {
        self.working();
        self.attempted = Some((stream, range));
        if stream == Stream::Records && self.trouble.is_none() {
            self.feed.place.reading_at(range.start.offset);
        }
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
        self.maintain_at = Some(*started);
        (self.open, self.attempted, self.paid_bytes, self.waiting_since) = (None, None, None, None);
        self.squeezed_bytes = self.squeezed_bytes.and_then(|bytes| bytes.checked_mul(2));
        self.recovered(self.feed.consumer.state().last_error.is_some())?;
        Ok(Next::Moved)
    }

    fn maintain(&mut self, now: Now) {
        let wait = self.destination.maintain().unwrap_or_else(|error| {
            if !self.feed.stop.is_stopped() {
                self.metrics.maintenance_failures.inc();
                tracing::warn!("maintenance failed and will be tried again: {error:#}");
            }
            Some(MAINTENANCE_RETRY)
        });
        self.maintain_at = wait.map(|wait| now.instant + wait);
    }

    fn recovered(&mut self, error_is_stored: bool) -> Result<()> {
        if let Some(trouble) = self.trouble.take() {
            tracing::info!(failures = trouble.failures, "delivering again");
        }
        *self.status.error.lock() = None;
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
            self.squeezed_bytes =
                self.attempted.map(|(_, range)| range.bytes().min(self.squeezed_bytes.unwrap_or(u64::MAX)) / 4 + 1);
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
        *self.status.error.lock() = Some(reason.clone());
        self.status.move_flush(Flush::Taken, Flush::Failed);
        self.trouble = Some(Trouble { since, reason, failures, retry_at });
        self.wait(State::Retrying, Some(retry_at))
    }

    pub(super) fn input(&self) -> Stream {
        self.feed.consumer.input().stream()
    }

    fn working(&self) {
        *self.status.state.lock() = if self.trouble.is_some() { State::Retrying } else { State::Delivering };
    }

    fn wait(&self, state: State, until: Option<Instant>) -> Next {
        match state {
            State::Idle | State::Batching if self.input() == Stream::Records => self.feed.place.hungry(),
            _ => self.feed.place.away(),
        }
        *self.status.state.lock() = state;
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
