//! A queue in a running daemon: the thread that commits in groups, and the signal that everyone else waits on.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use shipq_storage::Queue;
use tokio::sync::watch;

use crate::host::now_us;
use crate::lockstep::Lockstep;
use crate::metrics::Scope;
use crate::pace::Turns;

/// How long an append waits for its sync when nobody asks for one.
const GROUP_WINDOW: Duration = Duration::from_millis(100);
const LONGEST_WINDOW: Duration = Duration::from_secs(1);
/// A group this large is committed without waiting, so that a backlog never has much that is unsynced.
const GROUP_BYTES: u64 = 16 << 20;
/// The groups of a backlog double from this size, so that the consumers have work at once.
const FIRST_GROUP_BYTES: u64 = 2 << 20;
/// How often an idle queue looks for retained data that has expired.
const CLEAN_EVERY: Duration = Duration::from_secs(10);

/// Queues share the disk, so fifty busy ones sync no more often than five.
static COMMITS: Turns = Turns::every(Duration::from_millis(20));

pub struct LiveQueue {
    pub queue: Arc<Queue>,
    pub metrics: Scope,
    pub(crate) lockstep: Lockstep,
    changed: watch::Sender<()>,
    work: Mutex<Work>,
    wake: Condvar,
    /// The longest wait for a turn.
    patience: Mutex<Duration>,
}

#[derive(Default)]
struct Work {
    commit_at: Option<Instant>,
    bytes: u64,
    /// The size of the group before this one.
    last_bytes: u64,
    closing: bool,
}

impl LiveQueue {
    pub fn new(queue: Arc<Queue>) -> Arc<Self> {
        let changed = watch::Sender::new(());
        let (work, wake, patience) = (Mutex::default(), Condvar::new(), Mutex::new(GROUP_WINDOW));
        Arc::new(Self {
            queue,
            metrics: Scope::default(),
            lockstep: Lockstep::default(),
            changed,
            work,
            wake,
            patience,
        })
    }

    /// Keeps the wait for a turn from holding up a destination that sends this often.
    pub fn set_shortest_interval(&self, interval: Duration) {
        *self.patience.lock() = interval.clamp(GROUP_WINDOW, LONGEST_WINDOW);
    }

    /// Fires after every commit, cursor move, clean-up and operator's order.
    pub fn changes(&self) -> watch::Receiver<()> {
        self.changed.subscribe()
    }

    pub fn announce(&self) {
        self.changed.send_replace(());
    }

    /// Asks for a commit of `bytes` more, within the group window. What its source could read again after a crash
    /// may wait longer, for this queue's turn.
    pub fn commit_soon(&self, bytes: u64, can_read_again: bool) {
        let (mut work, now) = (self.work.lock(), Instant::now());
        work.bytes += bytes;
        let deadline = if work.bytes >= (2 * work.last_bytes).clamp(FIRST_GROUP_BYTES, GROUP_BYTES) {
            now
        } else if can_read_again {
            work.commit_at.unwrap_or_else(|| COMMITS.take(now, GROUP_WINDOW, *self.patience.lock()))
        } else {
            now + GROUP_WINDOW
        };
        drop(work);
        self.commit_by(deadline);
    }

    /// Asks for a commit at once. Those who ask during a sync share the next one.
    pub fn commit_now(&self) {
        self.commit_by(Instant::now());
    }

    fn commit_by(&self, deadline: Instant) {
        let mut work = self.work.lock();
        if work.commit_at.is_none_or(|planned| deadline < planned) {
            work.commit_at = Some(deadline);
            self.wake.notify_one();
        }
    }

    /// Deletes the segments that nobody needs, and tells everyone that things have moved.
    pub fn clean(&self) {
        if let Err(error) = self.queue.clean(now_us()) {
            tracing::warn!("cannot delete delivered data: {:#}", anyhow::Error::from(error));
        }
        self.announce();
    }

    /// Makes [`Self::run_commits`] commit what is left and return.
    pub fn close(&self) {
        self.work.lock().closing = true;
        self.wake.notify_one();
    }

    /// The body of the commit thread.
    pub fn run_commits(&self) {
        let seconds = self.metrics.histogram("queue_sync_seconds", "Time taken to sync and commit a group of appends.");
        let failures = self.metrics.counter("queue_sync_failures_total", "Group commits that failed.");
        loop {
            let Work { commit_at, closing, .. } = self.next_work();
            if commit_at.is_none() && !closing {
                self.clean();
                continue;
            }
            let timer = seconds.start_timer();
            let committed = self.queue.commit().map(drop);
            timer.observe_duration();
            self.announce();
            if let Err(error) = committed.and_then(|()| if closing { self.queue.checkpoint() } else { Ok(()) }) {
                failures.inc();
                tracing::error!("cannot commit to the queue: {:#}", anyhow::Error::from(error));
            }
            if closing {
                return;
            }
        }
    }

    fn next_work(&self) -> Work {
        let clean_at = Instant::now() + CLEAN_EVERY;
        let mut work = self.work.lock();
        loop {
            let deadline = work.commit_at.unwrap_or(clean_at);
            if work.closing || deadline <= Instant::now() {
                let next = Work { last_bytes: work.bytes, ..Work::default() };
                return std::mem::replace(&mut work, next);
            }
            self.wake.wait_until(&mut work, deadline);
        }
    }
}
