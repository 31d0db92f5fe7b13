//! One task's queue.

pub(crate) mod append;
mod cache;
mod clean;
mod names;
pub(crate) mod read;
mod rebuild;
mod recover;
mod seek;
mod tail;
pub(crate) mod verify;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::folder::Shared;
use crate::log::buffers::Buffers;
use crate::log::segment::SegmentDir;
use crate::log::writer::Writer;
use crate::state::checkpoint::Checkpoint;
use crate::state::store::Store;
use crate::state::{State, Transaction};
use crate::{Input, Position, Range};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Limits {
    /// For the segments. A single append that is larger goes in once the queue is empty.
    pub max_bytes: u64,
    /// How long after their arrival delivered records are kept, room permitting.
    pub retain: Duration,
    /// For the compressed dead letters.
    pub dead_letter_bytes: u64,
}

impl Default for Limits {
    fn default() -> Self {
        Self { max_bytes: 8 << 30, retain: Duration::ZERO, dead_letter_bytes: 256 << 20 }
    }
}

impl Limits {
    /// Space comes back a segment at a time, so a queue needs several.
    fn segment_bytes(&self) -> u64 {
        (self.max_bytes / 8).clamp(1, 32 << 20)
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct QueueStats {
    /// The oldest record still stored, delivered or not.
    pub start: Position,
    /// The committed end.
    pub end: Position,
    /// What the slowest destination has yet to deliver.
    pub undelivered: Range,
    /// The size of all that is stored.
    pub bytes: u64,
    pub max_bytes: u64,
    pub segments: usize,
    /// When the oldest stored record arrived.
    pub oldest_received_us: Option<i64>,
    /// The last append was refused for want of room, so no batch should wait to grow.
    pub full: bool,
    pub dead_letters: u64,
    pub dead_letter_bytes: u64,
    /// How often the database was found lost, damaged or stale since the queue was opened.
    pub rebuilds: u64,
}

/// Locks are taken in the order of the fields. `view` is never held across I/O.
pub struct Queue {
    /// Held by whatever syncs, deletes or recovers segments.
    committing: Mutex<()>,
    writer: Mutex<Writer>,
    pub(crate) store: Mutex<Store>,
    pub(crate) view: Mutex<View>,
    /// A sync or a transaction failed, so memory and disk may disagree until the next recovery.
    in_doubt: Arc<AtomicBool>,
    /// The epoch in the ids of shipped dead letters.
    pub(crate) letter_epoch: u64,
    files: SegmentDir,
    buffers: Buffers,
    pub(crate) shared: Arc<Shared>,
}

#[derive(Debug, Default)]
pub(crate) struct View {
    pub state: State,
    pub limits: Limits,
    rebuilds: u64,
    /// The committed offset at each recovery since the queue was opened.
    resets: Vec<u64>,
    full_since_us: Option<i64>,
    disk_warning_us: Option<i64>,
    checkpoint_serial: u64,
    checkpoint_bytes: u64,
    recovery: Vec<String>,
}

impl View {
    fn undelivered(&self) -> Range {
        let layout = &self.state.layout;
        let readers = self.state.consumers.values().filter(|consumer| consumer.input == Input::Records);
        let slowest = readers.map(|consumer| consumer.state.cursor).min().unwrap_or_default();
        let range = Range::new(slowest.max(layout.start()), layout.end);
        if range.is_empty() { Range::new(layout.end, layout.end) } else { range }
    }
}

impl std::fmt::Debug for Queue {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Queue").field(&self.files.dir).finish()
    }
}

impl Queue {
    pub(crate) fn open(shared: Arc<Shared>, dir: PathBuf) -> Result<Self> {
        let in_doubt = Arc::new(AtomicBool::new(true));
        let files = SegmentDir { fs: shared.fs.clone(), dir, bad_blocks: shared.bad_blocks.clone() };
        let queue = Self {
            committing: Mutex::default(),
            writer: Mutex::new(Writer::new(files.clone(), 0, Position::default())),
            store: Mutex::new(Store::closed(shared.clone(), files.clone(), in_doubt.clone())),
            view: Mutex::default(),
            in_doubt,
            letter_epoch: shared.fs.random(),
            files,
            buffers: Buffers::default(),
            shared,
        };
        queue.settle()?;
        let mut view = queue.view.lock();
        view.limits = view.state.head.limits;
        drop(view);
        Ok(queue)
    }

    pub fn path(&self) -> &Path {
        &self.files.dir
    }

    /// Names this queue to destinations that keep its positions, such as an Iceberg table.
    pub fn identity(&self) -> u128 {
        self.view.lock().state.head.identity
    }

    /// Takes a new identity, for when a destination shows that the folder was restored or cloned.
    pub fn renew_identity(&self) -> Result<u128> {
        let identity = recover::new_identity(&*self.shared.fs);
        self.update(|transaction| {
            transaction.head.identity = identity;
            Ok(identity)
        })
    }

    pub fn limits(&self) -> Limits {
        self.view.lock().limits
    }

    /// They apply at once, and are stored with the next transaction.
    pub fn set_limits(&self, limits: Limits) {
        self.view.lock().limits = limits;
        self.shared.reserve.cover(limits.max_bytes);
    }

    /// Does no I/O.
    pub fn stats(&self) -> QueueStats {
        let view = self.view.lock();
        let State { head, layout, .. } = &view.state;
        QueueStats {
            start: layout.start(),
            end: layout.end,
            undelivered: view.undelivered(),
            bytes: layout.end.offset - layout.start().offset,
            max_bytes: view.limits.max_bytes,
            segments: layout.segments.len(),
            oldest_received_us: layout.segments.iter().find_map(|segment| segment.received_us).map(|times| times.0),
            full: view.full_since_us.is_some(),
            dead_letters: head.letters.counts.values().sum(),
            dead_letter_bytes: head.letters.bytes,
            rebuilds: view.rebuilds,
        }
    }

    /// What the latest recovery had to mend, in words. It is logged too.
    pub fn recovery(&self) -> Vec<String> {
        self.view.lock().recovery.clone()
    }

    /// Copies the state to a second file, so that losing the database costs nothing up to this point.
    /// Clean-up does so by itself; a clean stop should too. No I/O if nothing has changed.
    pub fn checkpoint(&self) -> Result<()> {
        self.write_checkpoint(&mut *self.settled_store()?)
    }

    fn write_checkpoint(&self, store: &mut Store) -> Result<()> {
        let view = self.view.lock();
        let (head, written) = (view.state.head.clone(), view.checkpoint_serial);
        drop(view);
        let serial = head.serial;
        if serial != written {
            let bytes = Checkpoint::take(store, head)?.write(&*self.shared.fs, &self.files.dir)?;
            let mut view = self.view.lock();
            (view.checkpoint_serial, view.checkpoint_bytes) = (serial, bytes);
        }
        Ok(())
    }

    /// For changes that the frames could not repeat. They are already safe in the database, so this may fail.
    pub(crate) fn try_checkpoint(&self, store: &mut Store) {
        if let Err(error) = self.write_checkpoint(store) {
            tracing::warn!("no checkpoint was written: {error}");
        }
    }

    /// Recovers if a failure has left the state in doubt.
    pub(crate) fn settle(&self) -> Result<()> {
        if !self.is_in_doubt() {
            return Ok(());
        }
        let _committing = self.committing.lock();
        self.recover_if_in_doubt()
    }

    /// The store, with the view up to date. Whoever had the lock last may have failed while we waited for it.
    pub(crate) fn settled_store(&self) -> Result<MutexGuard<'_, Store>> {
        loop {
            self.settle()?;
            let store = self.store.lock();
            if !self.is_in_doubt() {
                return Ok(store);
            }
        }
    }

    fn is_in_doubt(&self) -> bool {
        self.in_doubt.load(Ordering::SeqCst)
    }

    fn doubt(&self) {
        self.in_doubt.store(true, Ordering::SeqCst);
    }

    /// Runs `change` and commits what it did as one transaction. No I/O if it did nothing.
    pub(crate) fn update<T>(&self, change: impl FnOnce(&mut Transaction<'_>) -> Result<T>) -> Result<T> {
        self.transact(&mut *self.settled_store()?, change)
    }

    fn transact<T>(&self, store: &mut Store, change: impl FnOnce(&mut Transaction<'_>) -> Result<T>) -> Result<T> {
        let view = self.view.lock();
        let mut transaction = Transaction::new(store, &view.state);
        transaction.head.limits = view.limits;
        drop(view);
        let value = change(&mut transaction)?;
        if transaction.is_empty() {
            return Ok(value);
        }
        let changes_letters = transaction.changes_letters();
        let committed = transaction.commit();
        // A failure may leave files that were just written. If it left doubt too, recovery sees to them.
        let has_spare_files =
            committed.as_ref().map_or(changes_letters && !self.is_in_doubt(), |done| done.frees_files);
        let applied = committed.map(|committed| committed.apply(&mut self.view.lock().state));
        if has_spare_files && let Err(error) = self.sweep_letters(store) {
            tracing::warn!("cannot delete past dead letters: {error}");
        }
        applied.map(|()| value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::DataFolder;
    use crate::fs::fake::FakeFileSystem;

    #[test]
    fn a_change_that_waited_behind_a_failed_one_starts_from_the_recovered_state() {
        let folder = DataFolder::open(Arc::new(FakeFileSystem::new(1)), "/data").unwrap();
        let queue = folder.open_queue("app", Limits::default()).unwrap();
        let failing = queue.store.lock();
        std::thread::scope(|threads| {
            let waiting = threads.spawn(|| queue.update(|_| Ok(queue.is_in_doubt())));
            std::thread::sleep(Duration::from_millis(100));
            queue.doubt();
            drop(failing);
            assert!(!waiting.join().unwrap().unwrap());
        });
    }
}
