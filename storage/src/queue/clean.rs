//! Deleting segments: when they are delivered and old enough, and when room is short.

use super::append::Shortage;
use super::{Queue, View};
use crate::error::Result;
use crate::state::StoredConsumer;
use crate::state::store::Store;
use crate::{Input, Position};

/// A skippable consumer that is merely busy gets this long to make room before it loses anything.
const SKIP_GRACE_US: i64 = 1_000_000;
const DISK_WARNING_EVERY_US: u64 = 300_000_000;
/// Starting a new segment costs a few syncs, which a trickle of records shouldn't pay for every batch.
const MIN_DRAINED_BYTES: u64 = 256 << 10;

#[derive(Debug, Clone, Copy)]
enum Occasion {
    Routine,
    /// Room is short until the queue starts at this offset or later.
    Pressure {
        until_offset: u64,
    },
}

impl Queue {
    /// Deletes the segments that every destination has delivered and `retain` no longer covers, and returns the
    /// bytes freed. No I/O if there are none.
    pub fn clean(&self, now_us: i64) -> Result<u64> {
        let mut view = self.view.lock();
        if view.undelivered().is_empty() {
            view.full_since_us = None;
            self.buffers.release();
        }
        drop(view);
        self.delete_segments(Occasion::Routine, now_us)
    }

    /// Evicts retained records, then those that only skippable consumers hold. Tells whether to try again.
    pub(super) fn make_room(&self, shortage: Shortage) -> Result<bool> {
        let now_us = self.shared.fs.now_us();
        let mut writer = self.writer.lock();
        let mut view = self.view.lock();
        view.full_since_us = Some(view.full_since_us.map_or(now_us, |since| since.min(now_us)));
        let until_offset = match shortage {
            Shortage::Limit { bytes } => writer.end.offset.saturating_sub(view.limits.max_bytes.saturating_sub(bytes)),
            Shortage::Disk => {
                writer.seal();
                view.state.layout.start().offset + 1
            }
        };
        drop((writer, view));
        let freed_bytes = self.delete_segments(Occasion::Pressure { until_offset }, now_us)?;
        // Another thread may have got there first.
        let made_room = freed_bytes > 0 || self.view.lock().state.layout.start().offset >= until_offset;
        if !made_room && matches!(shortage, Shortage::Disk) {
            self.warn_of_full_disk(now_us);
        }
        Ok(made_room)
    }

    fn warn_of_full_disk(&self, now_us: i64) {
        let mut view = self.view.lock();
        if view.disk_warning_us.is_none_or(|last_us| now_us.abs_diff(last_us) >= DISK_WARNING_EVERY_US) {
            view.disk_warning_us = Some(now_us);
            drop(view);
            tracing::warn!(queue = %self.files.dir.display(), "the disk is full; sources wait until there is room");
        }
    }

    fn delete_segments(&self, occasion: Occasion, now_us: i64) -> Result<u64> {
        if deletable(&self.view.lock(), occasion, now_us) == 0 {
            return Ok(0);
        }
        let _committing = self.committing.lock();
        self.recover_if_in_doubt()?;
        let last_is_closed = self.close_last_if_deletable(occasion, now_us);

        // Counted again under the store's lock, which keeps out a rewind or a new consumer.
        let mut store = self.store.lock();
        let view = self.view.lock();
        let layout = &view.state.layout;
        let closed = layout.segments.len().saturating_sub(usize::from(!last_is_closed));
        let extents: Vec<_> = (0..deletable(&view, occasion, now_us).min(closed)).map(|i| layout.extent(i)).collect();
        drop(view);
        let Some(last) = extents.last() else { return Ok(0) };
        self.transact(&mut store, |transaction| {
            extents.iter().for_each(|extent| transaction.drop_segment(extent.start));
            transaction.head.known_damage.retain(|damage| damage.end.offset > last.end.offset);
            Ok(())
        })?;
        self.sweep(store)?;
        Ok(extents.iter().map(|extent| extent.bytes()).sum())
    }

    /// Tells whether the last committed segment is sure to get no more frames.
    fn close_last_if_deletable(&self, occasion: Occasion, now_us: i64) -> bool {
        let mut writer = self.writer.lock();
        let view = self.view.lock();
        let layout = &view.state.layout;
        let closes = writer.end == layout.end && deletable(&view, occasion, now_us) == layout.segments.len();
        if closes {
            writer.seal();
        }
        closes
    }

    /// Deletes the files that lie before the queue's start, once a checkpoint has replaced what they knew.
    pub(super) fn sweep(&self, mut store: parking_lot::MutexGuard<'_, Store>) -> Result<()> {
        let start = self.view.lock().state.layout.start();
        let mut stale = self.files.list()?;
        stale.retain(|file| file.offset < start.offset);
        if !stale.is_empty() {
            self.try_checkpoint(&mut store);
        }
        drop(store);
        // The directory is not synced: a file that a crash brings back is deleted again.
        stale.into_iter().try_for_each(|file| self.files.remove(file))
    }
}

/// How many of the oldest segments may go.
fn deletable(view: &View, occasion: Occasion, now_us: i64) -> usize {
    let layout = &view.state.layout;
    let out_of_grace = view.full_since_us.is_some_and(|since| now_us.saturating_sub(since) >= SKIP_GRACE_US);
    let holds = |consumer: &StoredConsumer| match occasion {
        Occasion::Routine => true,
        Occasion::Pressure { .. } => !(consumer.skippable && (out_of_grace || is_stuck(consumer, layout.start()))),
    };
    let mut readers = view.state.consumers.values().filter(|consumer| consumer.input == Input::Records).peekable();
    // With no destination at all, nothing has been delivered.
    let held_from = match readers.peek() {
        None => layout.start().record,
        Some(_) => {
            readers.filter(|reader| holds(reader)).map(|reader| reader.state.needs_from()).min().unwrap_or(u64::MAX)
        }
    };

    let retain_us = i64::try_from(view.limits.retain.as_micros()).unwrap_or(i64::MAX);
    let min_last_bytes = MIN_DRAINED_BYTES.max(view.checkpoint_bytes * 8).min(view.limits.segment_bytes());
    let may_go = |&index: &usize| {
        let extent = layout.extent(index);
        let is_wanted = match occasion {
            Occasion::Pressure { until_offset } => extent.start.offset < until_offset,
            Occasion::Routine => {
                let newest_us = layout.segments[index].received_us.map_or(i64::MIN, |times| times.1);
                let expired = retain_us == 0 || newest_us.saturating_add(retain_us) <= now_us;
                let is_last = index + 1 == layout.segments.len();
                expired && (!is_last || retain_us > 0 && !extent.is_empty() || extent.bytes() >= min_last_bytes)
            }
        };
        is_wanted && extent.end.record <= held_from.max(layout.start().record)
    };
    (0..layout.segments.len()).take_while(may_go).count()
}

fn is_stuck(consumer: &StoredConsumer, start: Position) -> bool {
    let state = &consumer.state;
    state.paused || state.last_error.is_some() || state.cursor.record < start.record
}
