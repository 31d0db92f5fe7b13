//! What a consumer does between batches: upkeep, waiting, and choosing the next range.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::Result;
use shipq_storage::{ConsumerState, Position, Range, Stream};

use super::delivery::{Delivery, Next, Now};
use super::head_start::HeadStart;
use super::policy::{Policy, Waiting};
use super::status::State;
use crate::pace::RateLimit;

const MAINTENANCE_RETRY: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct Schedule {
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
}

impl Schedule {
    pub fn new(policy: Policy, will_drain: bool, now: Instant) -> Self {
        let credit = policy.batch.interval.0.max(Duration::from_secs(1));
        let rate = policy.bytes_per_second.map(|rate| RateLimit::new(rate, credit, now));
        Self { rate, will_drain, maintain_at: Some(now), ..Self::default() }
    }

    pub fn batch_finished(&mut self, started: Instant) {
        (self.maintain_at, self.paid_bytes, self.waiting_since) = (Some(started), None, None);
        self.squeezed_bytes = self.squeezed_bytes.and_then(|bytes| bytes.checked_mul(2));
    }

    /// The disk had no room for the range that was tried.
    pub fn squeeze(&mut self, tried: Option<Range>) {
        self.squeezed_bytes = tried.map(|range| range.bytes().min(self.squeezed_bytes.unwrap_or(u64::MAX)) / 4 + 1);
    }
}

impl Delivery {
    /// Stages the next batch, if one is due.
    pub(super) fn start(&mut self, state: &ConsumerState, now: Now) -> Result<Next> {
        if self.trouble.is_none() && self.schedule.maintain_at.is_some_and(|at| at <= now.instant) {
            self.maintain(now);
        }
        let replay = self.feed.consumer.pending(Stream::Replay);
        let (stream, backlog) = match replay.range.is_empty() {
            true => (self.input(), self.feed.consumer.pending(self.input())),
            false => (Stream::Replay, replay),
        };
        if backlog.range.is_empty() {
            self.recovered(state.last_error.is_some())?;
            return Ok(self.wait(State::Idle, self.schedule.maintain_at));
        }
        let waiting = self.waiting(backlog.range, backlog.oldest_received_us, now);
        let due_in = self.policy.due_in(waiting);
        if stream != Stream::Replay && !due_in.is_zero() && !self.is_hurried(backlog.range) {
            let due_at = now.instant + due_in;
            if self.can_start_early(backlog.range, waiting) {
                return Ok(self.start_early(backlog.range, due_at));
            }
            return Ok(self.wait(State::Batching, Some(self.schedule.maintain_at.map_or(due_at, |at| at.min(due_at)))));
        }

        let mut max_bytes = self.policy.batch.size.0.saturating_mul(self.destination.requests_in_flight());
        if let Some(rate) = &mut self.schedule.rate {
            max_bytes = *self.schedule.paid_bytes.get_or_insert_with(|| {
                let bytes = max_bytes.min(rate.burst_bytes()).min(backlog.range.bytes());
                rate.charge(bytes, now.instant);
                bytes
            });
            let delay = rate.delay(now.instant);
            if !delay.is_zero() {
                return Ok(self.wait(State::Throttled, Some(now.instant + delay)));
            }
        }
        let max_bytes = max_bytes.min(self.schedule.squeezed_bytes.unwrap_or(u64::MAX));
        let end = self.feed.consumer.plan(stream, backlog.range.start, max_bytes)?;
        self.stage(stream, Range::new(backlog.range.start, end), None)
    }

    fn is_hurried(&self, backlog: Range) -> bool {
        let is_flushed = backlog.start.record < self.feed.status.flush_before.load(Relaxed);
        self.trouble.is_some() || self.feed.status.drain.load(Relaxed) || is_flushed
    }

    fn waiting(&mut self, backlog: Range, oldest_received_us: Option<i64>, now: Now) -> Waiting {
        let received = oldest_received_us.map_or(0, |received| now.wall_us.saturating_sub(received).max(0) as u64);
        let seen = now.instant - *self.schedule.waiting_since.get_or_insert(now.instant);
        Waiting::in_queue(self.feed.consumer.queue(), backlog.bytes(), Duration::from_micros(received).max(seen))
    }

    /// Only a destination that encodes while it stages has anything to do early.
    fn can_start_early(&self, backlog: Range, waiting: Waiting) -> bool {
        let is_untried = self.schedule.false_start != Some(backlog.start) && self.schedule.squeezed_bytes.is_none();
        (is_untried && self.input() == Stream::Records && self.feed.sets_pace)
            && self.policy.is_worth_a_head_start(
                waiting,
                self.feed.live.lockstep.coming_bytes(),
                self.schedule.will_drain,
            )
    }

    /// Whatever goes wrong is left for the batch to meet again when it is due.
    fn start_early(&mut self, backlog: Range, due_at: Instant) -> Next {
        let head_start = HeadStart::new(self.feed.clone(), self.policy, backlog.start, due_at);
        self.stage(Stream::Records, backlog, Some(head_start)).unwrap_or_else(|error| {
            tracing::debug!("a head start came to nothing: {error:#}");
            self.schedule.false_start = Some(backlog.start);
            Next::Again
        })
    }

    fn maintain(&mut self, now: Now) {
        let wait = self.destination.maintain().unwrap_or_else(|error| {
            if !self.feed.stop.is_stopped() {
                self.metrics.maintenance_failures.inc();
                tracing::warn!("maintenance failed and will be tried again: {error:#}");
            }
            Some(MAINTENANCE_RETRY)
        });
        self.schedule.maintain_at = wait.map(|wait| now.instant + wait);
    }
}
