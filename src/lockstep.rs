//! Keeps a source that has a backlog and the consumers that work on it close together.
//!
//! A source reads several times faster than a consumer encodes. Left to run ahead, it would fill the queue on one core,
//! and the consumers would then fetch it all from the disk again. So a consumer that knows what is coming starts early,
//! and the source stays a little ahead of the fastest one, within the part of the queue that is still cached.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;

/// Enough that a consumer has work while the next group is appended and synced.
const LEAD_BYTES: u64 = 16 << 20;
/// A source waits at most once for this much, which is 2 ms a MB. A slower consumer is left behind: reading from the disk
/// adds little to its cost, and the backlog is safe sooner.
const BYTES_PER_PAUSE: u64 = 500_000;
const PAUSE: Duration = Duration::from_millis(1);

#[derive(Default)]
pub struct Lockstep {
    sources: Numbers,
    consumers: Numbers,
}

impl Lockstep {
    pub fn add_source(&self) -> Unread {
        Unread(self.sources.add())
    }

    pub fn add_consumer(&self) -> Place {
        Place(self.consumers.add())
    }

    /// What the sources know of and are about to append.
    pub fn coming_bytes(&self) -> u64 {
        self.sources.fold(u64::saturating_add)
    }

    /// Holds up a source that has just appended `bytes`, while every consumer at work has plenty to read.
    pub fn let_consumers_catch_up(&self, bytes: u64, end_offset: impl Fn() -> u64) {
        for _ in (0..bytes / BYTES_PER_PAUSE).take_while(|_| self.is_far_ahead(end_offset())) {
            std::thread::sleep(PAUSE);
        }
    }

    fn is_far_ahead(&self, end_offset: u64) -> bool {
        let fastest = self.consumers.fold(u64::max);
        fastest != Place::AWAY && end_offset.saturating_sub(fastest) > LEAD_BYTES
    }
}

/// One source's backlog.
pub struct Unread(Arc<AtomicU64>);

impl Unread {
    pub fn set(&self, bytes: u64) {
        self.0.store(bytes, Relaxed);
    }

    /// Returns what is left.
    pub fn take(&self, bytes: u64) -> u64 {
        let left = self.0.load(Relaxed).saturating_sub(bytes);
        self.set(left);
        left
    }
}

/// Where one consumer is in the queue.
pub struct Place(Arc<AtomicU64>);

impl Place {
    const AWAY: u64 = 0;

    pub fn reading_at(&self, offset: u64) {
        self.0.store(offset.max(Self::AWAY + 1), Relaxed);
    }

    /// It waits for records, so no source waits for the others.
    pub fn hungry(&self) {
        self.reading_at(u64::MAX);
    }

    /// It is paused, failing or bound by the network, so no source waits for it.
    pub fn away(&self) {
        self.0.store(Self::AWAY, Relaxed);
    }
}

/// Each counts for as long as its owner keeps it.
#[derive(Default)]
struct Numbers(Mutex<Vec<Weak<AtomicU64>>>);

impl Numbers {
    fn add(&self) -> Arc<AtomicU64> {
        let (number, mut all) = (Arc::default(), self.0.lock());
        all.retain(|known| known.strong_count() > 0);
        all.push(Arc::downgrade(&number));
        number
    }

    fn fold(&self, combine: fn(u64, u64) -> u64) -> u64 {
        self.0.lock().iter().filter_map(Weak::upgrade).map(|number| number.load(Relaxed)).fold(0, combine)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_source_waits_only_for_the_fastest_consumer_at_work() {
        let (lockstep, end) = (Lockstep::default(), 1 << 30);
        let [slow, other] = [(); 2].map(|()| lockstep.add_consumer());
        assert!(!lockstep.is_far_ahead(end), "nobody is at work");
        slow.reading_at(0);
        assert!(lockstep.is_far_ahead(end));
        other.reading_at(end - 1000);
        assert!(!lockstep.is_far_ahead(end));
        other.hungry();
        assert!(!lockstep.is_far_ahead(end));
        other.away();
        assert!(lockstep.is_far_ahead(end));
        drop(slow);
        assert!(!lockstep.is_far_ahead(end));
    }

    #[test]
    fn a_consumer_that_never_moves_only_slows_a_source() {
        let (lockstep, looks) = (Lockstep::default(), AtomicU64::new(0));
        let stuck = lockstep.add_consumer();
        stuck.reading_at(0);
        lockstep.let_consumers_catch_up(1 << 20, || (1 << 30) + looks.fetch_add(1, Relaxed));
        assert_eq!(looks.into_inner(), 2);
    }
}
