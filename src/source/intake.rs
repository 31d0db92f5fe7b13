//! A source's way into the queue: common fields, the rate limit, back-pressure and metrics.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::Result;
use parking_lot::Mutex;
use shipq_storage::{AppendError, Appender, NewBlock, Origin, StateUpdate, Ticket};

use crate::config::SourceOptions;
use crate::live_queue::LiveQueue;
use crate::lockstep::Unread;
use crate::metrics::{Counter, Gauge, Scope};
use crate::pace::RateLimit;
use crate::stop::Stop;

const BLOCK_BYTES: usize = 1 << 20;
const RATE_CREDIT: Duration = Duration::from_millis(250);
/// Nothing announces that someone else has freed disk space.
const FULL_RECHECK: Duration = Duration::from_millis(500);

/// What every source counts.
#[derive(Clone)]
pub struct SourceMetrics {
    pub records: Counter,
    pub bytes: Counter,
    pub gaps: Counter,
    pub unread_bytes: Gauge,
}

impl SourceMetrics {
    pub fn new(scope: &Scope) -> Self {
        Self {
            records: scope.counter("source_records_total", "Records read into the queue."),
            bytes: scope.counter("source_bytes_total", "Bytes read into the queue."),
            gaps: scope.counter("source_gaps_total", "Times that data was gone before it could be read."),
            unread_bytes: scope.gauge("source_unread_bytes", "Bytes that files hold and the source has yet to read."),
        }
    }
}

/// Clones share one rate limit. Appends still work after the order to stop, and are committed before the daemon exits.
#[derive(Clone)]
pub struct Intake(Arc<Shared>);

struct Shared {
    source: String,
    fields: Vec<(String, String)>,
    live: Arc<LiveQueue>,
    appender: Appender,
    rate: Option<Mutex<RateLimit>>,
    held: AtomicBool,
    unread: Unread,
    metrics: SourceMetrics,
    stop: Stop,
}

impl Intake {
    pub fn new(live: Arc<LiveQueue>, source: &str, options: &SourceOptions, metrics: &Scope, stop: Stop) -> Self {
        Self(Arc::new(Shared {
            source: source.to_owned(),
            fields: options.fields.to_pairs(),
            appender: live.queue.appender(source),
            unread: live.lockstep.add_source(),
            live,
            rate: options.rate_limit.map(|rate| Mutex::new(RateLimit::new(rate.0, RATE_CREDIT, Instant::now()))),
            held: AtomicBool::new(false),
            metrics: SourceMetrics::new(metrics),
            stop,
        }))
    }

    /// The positions that this source has committed.
    pub fn state(&self) -> Result<Vec<(Vec<u8>, Vec<u8>)>> {
        let state = self.0.live.queue.source_state(&self.0.source);
        self.0.live.announce();
        Ok(state?)
    }

    /// An origin with `_host`, then `fields`, then those of the config. Of two with one name, the later wins.
    pub fn origin(&self, format: impl Into<u8>, fields: impl IntoIterator<Item = (String, String)>) -> Origin {
        origin(&self.0.source, format.into(), fields.into_iter().chain(self.0.fields.iter().cloned()))
    }

    /// How much to put in one block: 1 MiB, or less under a low rate limit.
    pub fn block_bytes(&self) -> usize {
        self.0.rate.as_ref().map_or(BLOCK_BYTES, |rate| (rate.lock().burst_bytes() as usize).clamp(256, BLOCK_BYTES))
    }

    pub fn metrics(&self) -> &SourceMetrics {
        &self.0.metrics
    }

    /// Says how much more is ready to be read. While there is any, an append may block the thread for some milliseconds.
    pub fn set_unread(&self, bytes: u64) {
        self.0.metrics.unread_bytes.set(bytes as f64);
        self.0.unread.set(if self.0.rate.is_some() { 0 } else { bytes });
    }

    /// Appends blocks and the positions after them as one unit. `None` means not now, with nothing written: the queue
    /// is full, or the rate limit is used up. An error must end [`super::Source::run`].
    pub fn try_append(&self, blocks: &[NewBlock<'_>], updates: &[StateUpdate]) -> Result<Option<Ticket>> {
        let shared = &*self.0;
        if !blocks.is_empty() && !self.throttled_for().is_zero() {
            return Ok(None);
        }
        let ticket = match shared.appender.append(blocks, updates) {
            Ok(ticket) => ticket,
            Err(AppendError::Full) => {
                if !shared.held.swap(true, Relaxed) {
                    tracing::debug!("paused: the queue or its disk is full");
                    // Consumers can free only what has been committed, and must not wait for a full batch.
                    shared.live.commit_now();
                }
                return Ok(None);
            }
            Err(error) => return Err(error.into()),
        };
        shared.held.store(false, Relaxed);
        let bytes = blocks.iter().map(NewBlock::bytes).sum();
        shared.live.commit_soon(bytes, !updates.is_empty());
        shared.metrics.records.inc_by(blocks.iter().map(|block| block.spans.len() as u64).sum());
        shared.metrics.bytes.inc_by(bytes);
        if let Some(rate) = &shared.rate {
            rate.lock().charge(bytes, Instant::now());
        }
        if shared.unread.take(bytes) > 0 {
            shared.live.lockstep.let_consumers_catch_up(bytes, || shared.live.queue.stats().end.offset);
        }
        Ok(Some(ticket))
    }

    /// How long until the rate limit lets the next block through.
    pub fn throttled_for(&self) -> Duration {
        let rate = self.0.rate.as_ref().filter(|_| !self.0.stop.is_stopped());
        rate.map_or(Duration::ZERO, |rate| rate.lock().delay(Instant::now()))
    }

    /// Waits until [`Self::try_append`] is worth trying again, or until the order to stop.
    pub async fn room(&self) -> Result<()> {
        let (throttled, mut changes) = (self.throttled_for(), self.0.live.changes());
        let wait = if throttled.is_zero() { FULL_RECHECK } else { throttled };
        let changed = tokio::time::timeout(wait, changes.changed());
        self.0.stop.unless_stopped(changed).await?.ok();
        Ok(())
    }

    /// Appends, waiting for room. Fails with [`crate::stop::Stopped`] if told to stop while the queue is full.
    pub async fn append(&self, blocks: &[NewBlock<'_>], updates: &[StateUpdate]) -> Result<Ticket> {
        loop {
            let last_try = self.0.stop.is_stopped();
            if let Some(ticket) = self.try_append(blocks, updates)? {
                return Ok(ticket);
            }
            if let Err(stopped) = self.room().await
                && last_try
            {
                return Err(stopped);
            }
        }
    }

    /// Has the append synced at once, and waits for that.
    pub async fn committed(&self, ticket: Ticket) -> Result<()> {
        let mut changes = self.0.live.changes();
        while !self.is_committed(ticket)? {
            self.0.live.commit_now();
            changes.changed().await?;
        }
        Ok(())
    }

    pub fn is_committed(&self, ticket: Ticket) -> Result<bool> {
        Ok(self.0.live.queue.is_committed(ticket)?)
    }
}

/// An origin on this host. Of two fields with one name, the later wins.
pub fn origin(source: &str, format: u8, given: impl IntoIterator<Item = (String, String)>) -> Origin {
    let mut fields = vec![("_host".to_owned(), crate::host::name().to_owned())];
    for (name, value) in given {
        match fields.iter_mut().find(|(known, _)| *known == name) {
            Some(field) => field.1 = value,
            None => fields.push((name, value)),
        }
    }
    Origin { source: source.to_owned(), format, fields, error: None }
}
