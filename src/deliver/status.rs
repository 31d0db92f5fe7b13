//! What a consumer shares with the rest of the daemon: its metrics, its state, and the orders that it is given.

use std::sync::atomic::{AtomicBool, AtomicU64};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::feed::Tally;
use crate::metrics::{Counter, Histogram, Scope};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    /// Nothing to deliver.
    Idle,
    /// Waiting for the batch's size or interval.
    Batching,
    /// Waiting for the rate limit.
    Throttled,
    /// Or doing upkeep, as every consumer does first.
    #[default]
    Delivering,
    /// The last try failed, and the cursor holds.
    Retrying,
    Paused,
    /// No daemon is delivering to it.
    Stopped,
}

/// An operator's order to deliver what is queued now, without waiting for a batch or a back-off.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Flush {
    Asked,
    #[default]
    Taken,
    /// A try that began after the order has failed.
    Failed,
}

#[derive(Default)]
pub struct Status {
    pub state: Mutex<State>,
    /// The newest error of the failures in a row. The stored one is only the first.
    pub error: Mutex<Option<String>>,
    pub flush: Mutex<Flush>,
    /// Records before this position are due whatever their age. It is here so that it outlives a reload.
    pub(super) flush_before: AtomicU64,
    /// Set when no more is coming, so that nothing waits for its batch to fill.
    pub drain: AtomicBool,
    /// Goes up while a batch is being encoded.
    pub runs_encoded: AtomicU64,
}

impl Status {
    pub(super) fn move_flush(&self, from: Flush, to: Flush) -> bool {
        let mut flush = self.flush.lock();
        let moves = *flush == from;
        if moves {
            *flush = to;
        }
        moves
    }
}

#[derive(Clone)]
pub struct DeliveryMetrics {
    pub delivered: Counter,
    delivered_bytes: Counter,
    pub filtered: Counter,
    filtered_bytes: Counter,
    pub dead_lettered: Counter,
    dead_lettered_bytes: Counter,
    pub lost: Counter,
    gaps: Counter,
    pub(super) retries: Counter,
    pub(super) maintenance_failures: Counter,
    pub(super) seconds: Histogram,
}

/// The numbers of a [`Tally`], kept until the cursor has moved.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Counts([u64; 8]);

impl Counts {
    pub fn add(&mut self, tally: &Tally) {
        let Tally { kept, kept_bytes, filtered, filtered_bytes, refused_bytes, lost, gaps, ref letters } = *tally;
        let more = [kept, kept_bytes, filtered, filtered_bytes, letters.len() as u64, refused_bytes, lost, gaps];
        self.0.iter_mut().zip(more).for_each(|(count, more)| *count += more);
    }
}

impl DeliveryMetrics {
    pub fn new(scope: &Scope) -> Self {
        Self {
            delivered: scope.counter("destination_delivered_records_total", "Records delivered."),
            delivered_bytes: scope.counter("destination_delivered_bytes_total", "Raw bytes of the records delivered."),
            filtered: scope.counter("destination_filtered_records_total", "Records that the config leaves out."),
            filtered_bytes: scope.counter("destination_filtered_bytes_total", "Raw bytes of the records left out."),
            dead_lettered: scope.counter("destination_dead_lettered_records_total", "Dead letters made."),
            dead_lettered_bytes: scope.counter("destination_dead_lettered_bytes_total", "Raw bytes of those letters."),
            lost: scope.counter("destination_gap_records_total", "Records lost to damage or skipped in a full queue."),
            gaps: scope.counter("destination_gaps_total", "Stretches of the queue that were damaged or skipped."),
            retries: scope.counter("destination_retries_total", "Tries to deliver that failed."),
            maintenance_failures: scope
                .counter("destination_maintenance_failures_total", "Rounds of upkeep that failed."),
            seconds: scope.histogram("destination_delivery_seconds", "Time from staging a batch to moving the cursor."),
        }
    }

    pub(super) fn record(&self, counts: Counts) {
        let counters = [
            &self.delivered,
            &self.delivered_bytes,
            &self.filtered,
            &self.filtered_bytes,
            &self.dead_lettered,
            &self.dead_lettered_bytes,
            &self.lost,
            &self.gaps,
        ];
        counters.into_iter().zip(counts.0).for_each(|(counter, count)| counter.inc_by(count));
    }
}
