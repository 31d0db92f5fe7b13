//! Ways of waiting: a rate limit, turns that threads share, and back-off after a failure.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// A limit in bytes a second. It runs on debt, so a block of any size can pass.
#[derive(Debug)]
pub struct RateLimit {
    bytes_per_second: u64,
    /// How much unused time is kept for later.
    credit: Duration,
    paid_until: Instant,
}

impl RateLimit {
    pub fn new(bytes_per_second: u64, credit: Duration, now: Instant) -> Self {
        Self { bytes_per_second: bytes_per_second.max(1), credit, paid_until: now }
    }

    /// The most that can be saved up, and so the size of work that keeps the flow even.
    pub fn burst_bytes(&self) -> u64 {
        (self.bytes_per_second as f64 * self.credit.as_secs_f64()).ceil() as u64
    }

    /// How long to wait until everything charged is paid for.
    pub fn delay(&self, now: Instant) -> Duration {
        self.paid_until.saturating_duration_since(now)
    }

    pub fn charge(&mut self, bytes: u64, now: Instant) {
        if now.saturating_duration_since(self.paid_until) > self.credit {
            self.paid_until = now - self.credit;
        }
        self.paid_until += Duration::from_secs_f64(bytes as f64 / self.bytes_per_second as f64);
    }
}

/// Spaces out something that many threads repeat, so that fifty of them cost little more than a few.
pub struct Turns {
    gap: Duration,
    latest: Mutex<Option<Instant>>,
}

impl Turns {
    pub const fn every(gap: Duration) -> Self {
        Self { gap, latest: Mutex::new(None) }
    }

    /// When the caller's turn is, which is no sooner than `least` and no later than `most` from now.
    pub fn take(&self, now: Instant, least: Duration, most: Duration) -> Instant {
        let mut latest = self.latest.lock();
        let turn = latest.map_or(now, |latest| latest + self.gap).clamp(now + least, now + most);
        *latest = Some(turn).max(*latest);
        turn
    }
}

/// The wait after the `failures`th failure in a row: doubling from 200 ms to 10 s, with jitter to spread a fleet.
pub fn backoff(failures: u32) -> Duration {
    let ceiling = Duration::from_millis(100 << failures.clamp(1, 10)).min(Duration::from_secs(10));
    ceiling.mul_f64(0.5 + fastrand::f64() / 2.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rate_limit_spreads_work_and_saves_little_while_idle() {
        let start = Instant::now();
        let mut limit = RateLimit::new(1000, Duration::from_millis(250), start);
        assert_eq!(limit.delay(start), Duration::ZERO);
        limit.charge(2000, start);
        assert_eq!(limit.delay(start), Duration::from_secs(2));
        let later = start + Duration::from_secs(3600);
        limit.charge(1000, later);
        assert_eq!(limit.delay(later), Duration::from_millis(750));
    }

    /// The turns of threads that are always busy, over ten seconds.
    fn turns_taken(threads: usize, most: Duration) -> usize {
        let (start, turns) = (Instant::now(), Turns::every(Duration::from_millis(20)));
        let mut due = vec![start; threads];
        let next = || {
            let first = due.iter_mut().min()?;
            *first = turns.take(*first, Duration::from_millis(100), most);
            Some(*first)
        };
        std::iter::from_fn(next).take_while(|at| *at <= start + Duration::from_secs(10)).count()
    }

    #[test]
    fn busy_threads_share_their_turns_unless_they_are_in_a_hurry() {
        assert_eq!(turns_taken(1, Duration::from_secs(1)), 100);
        assert!((490..=510).contains(&turns_taken(40, Duration::from_secs(1))));
        assert_eq!(turns_taken(40, Duration::from_millis(100)), 4000);
    }

    #[test]
    fn backoff_grows_to_a_ceiling() {
        assert!(backoff(1) <= Duration::from_millis(200));
        assert!((Duration::from_secs(5)..=Duration::from_secs(10)).contains(&backoff(u32::MAX)));
    }
}
