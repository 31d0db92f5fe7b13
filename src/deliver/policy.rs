//! When a batch is due, and how large it may be.

use std::time::Duration;

use shipq_storage::Queue;

use crate::config::DestinationConfig;
use crate::destination::BatchLimits;

/// Less than this is queued before a head start could gain anything.
const HEAD_START_BYTES: u64 = 8 << 20;

/// The options of one destination that the loop acts on.
#[derive(Debug, Clone, Copy)]
pub struct Policy {
    pub batch: BatchLimits,
    pub give_up_after: Option<Duration>,
    pub bytes_per_second: Option<u64>,
}

impl From<&DestinationConfig> for Policy {
    fn from(config: &DestinationConfig) -> Self {
        Self {
            batch: config.batch(),
            give_up_after: config.0.retry.give_up_after(),
            bytes_per_second: config.0.rate_limit.map(|rate| rate.0),
        }
    }
}

/// What a destination has yet to deliver, and the state of the queue that holds it.
#[derive(Debug, Clone, Copy)]
pub struct Waiting {
    pub bytes: u64,
    pub age: Duration,
    pub queue_limit_bytes: u64,
    pub queue_full: bool,
}

impl Waiting {
    pub fn in_queue(queue: &Queue, bytes: u64, age: Duration) -> Self {
        let stats = queue.stats();
        Self { bytes, age, queue_limit_bytes: stats.max_bytes, queue_full: stats.full }
    }
}

impl Policy {
    /// How long until what is waiting becomes a batch.
    pub fn due_in(&self, waiting: Waiting) -> Duration {
        // A batch that waited to outgrow its queue would pause the sources for the rest of its interval.
        let enough_bytes = self.batch.size.0.min(waiting.queue_limit_bytes / 2);
        if waiting.queue_full || waiting.bytes >= enough_bytes {
            return Duration::ZERO;
        }
        self.batch.interval.0.saturating_sub(waiting.age)
    }

    /// Whether a batch that isn't due is sure to be, once the sources have appended `coming_bytes`.
    /// With `will_drain`, whatever there is becomes a batch when they end.
    pub fn is_worth_a_head_start(&self, waiting: Waiting, coming_bytes: u64, will_drain: bool) -> bool {
        let then = Waiting { bytes: waiting.bytes.saturating_add(coming_bytes), ..waiting };
        let fills_soon = will_drain || self.due_in(then).is_zero();
        coming_bytes >= HEAD_START_BYTES && fills_soon && self.bytes_per_second.is_none()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_batch_is_due_by_size_by_age_or_before_it_fills_the_queue() {
        let policy = Policy { batch: BatchLimits::FILES, give_up_after: None, bytes_per_second: None };
        let young =
            Waiting { bytes: 1 << 20, age: Duration::from_secs(60), queue_limit_bytes: 8 << 30, queue_full: false };
        assert_eq!(policy.due_in(young), Duration::from_secs(240));
        for due in [
            Waiting { bytes: 256 << 20, ..young },
            Waiting { age: Duration::from_secs(301), ..young },
            Waiting { queue_limit_bytes: 2 << 20, ..young },
            Waiting { queue_full: true, ..young },
        ] {
            assert_eq!(policy.due_in(due), Duration::ZERO, "{due:?}");
        }
    }

    #[test]
    fn only_a_batch_that_is_sure_to_be_due_gets_a_head_start() {
        let policy = Policy { batch: BatchLimits::FILES, give_up_after: None, bytes_per_second: None };
        let young = Waiting { bytes: 16 << 20, age: Duration::ZERO, queue_limit_bytes: 8 << 30, queue_full: false };
        assert!(policy.is_worth_a_head_start(young, 240 << 20, false));
        assert!(!policy.is_worth_a_head_start(young, 239 << 20, false));
        assert!(policy.is_worth_a_head_start(young, 239 << 20, true));
        assert!(!policy.is_worth_a_head_start(young, 1000, true));
    }
}
