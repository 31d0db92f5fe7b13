//! The loop of a source of files: when to scan, when to read and how to wait.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::disk::{Micros, Now, SECOND};
use super::notice::{Notice, Trouble};
use super::scope::Scope;
use super::tailer::Tailer;
use super::watch::Watcher;
use crate::metrics::Counter;
use crate::pace::Turns;
use crate::source::Context;

const MILLISECOND: Micros = 1000;
/// How long `--once` waits for a copy or a compression that is under way.
const ONCE_PATIENCE: Micros = 12 * SECOND;

const SHORTEST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);
/// A write wakes every source that watches its folder, so fifty busy sources look no more often than five.
static LOOKS: Turns = Turns::every(Duration::from_millis(2));

/// Listing more than this takes megabytes, which are worth giving back.
const MANY_FILES: Micros = 2000;

/// When scans are due. The more files there are the rarer they get, so that looking stays a few percent of a core.
#[derive(Debug, Default)]
struct Cadence {
    files: Micros,
    /// Zero until the first scan.
    scanned: Micros,
    scan_took: Micros,
    /// None asks for a thorough scan as soon as any may run.
    swept: Option<Micros>,
}

impl Cadence {
    fn earliest(&self) -> Micros {
        self.scanned + (40 * self.files).max(5 * MILLISECOND)
    }

    /// For a file that couldn't be judged yet.
    fn retry(&self) -> Micros {
        self.earliest().max(self.scanned + (10 * self.scan_took).clamp(100 * MILLISECOND, 10 * SECOND))
    }

    /// With inotify, a sweep only makes up for what that can't see, such as writes through `mmap`.
    fn sweep(&self, poll_interval: Micros, polls: bool) -> Micros {
        let interval = if polls { 250 * self.files } else { (MILLISECOND * self.files).max(5 * SECOND) };
        self.swept.map_or(self.earliest(), |swept| swept + interval.max(poll_interval))
    }
}

struct Run<'a, S> {
    cx: &'a Context,
    tailer: Tailer<S>,
    cadence: Cadence,
    /// The queue has refused the batch, for now.
    held_back: bool,
    gauged: Micros,
    troubled_files: Counter,
}

pub fn run<S: Scope>(tailer: Tailer<S>, cx: &Context) -> Result<()> {
    let help = "Files that were skipped, or that gave records with _error.";
    let troubled_files = cx.metrics.counter("source_file_errors_total", help);
    let mut run =
        Run { cx, tailer, cadence: Cadence::default(), held_back: false, gauged: Micros::MIN / 2, troubled_files };
    if cx.once { run.once() } else { run.follow() }
}

impl<S: Scope> Run<'_, S> {
    fn follow(&mut self) -> Result<()> {
        let mut watcher = Watcher::new();
        self.scan(true, Some(&mut watcher));
        while !self.cx.stop.is_stopped() {
            let changes = watcher.changes();
            changes.touched.iter().for_each(|path| self.tailer.touch(path));
            // While nothing is read, only a scan opens a file that has changed, or sees a truncation.
            self.tailer.wants_scan |= changes.names || (self.held_back && !changes.touched.is_empty());
            self.cadence.swept.take_if(|_| changes.unknown);
            let now = Now::read().steady;
            if now >= self.next_scan(&watcher) {
                let thorough = now >= self.cadence.sweep(self.tailer.reading().poll_interval, watcher.polls());
                self.scan(thorough, Some(&mut watcher));
            }
            let turns = self.ship()?;
            if self.held_back || !self.tailer.has_turns_left() {
                let next_read = self.tailer.next_read().filter(|_| !self.held_back);
                let until = self.next_scan(&watcher).min(next_read.unwrap_or(Micros::MAX));
                // Letting writes pile up for a moment makes one read of many.
                let pause = Duration::from_millis(turns as u64).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
                self.wait(until, Some((&watcher, LOOKS.take(Instant::now(), pause, LONGEST_PAUSE))))?;
            }
        }
        Ok(())
    }

    fn once(&mut self) -> Result<()> {
        let mut deadline = None;
        loop {
            self.scan(true, None);
            loop {
                self.cx.stop.check()?;
                self.ship()?;
                if self.held_back {
                    self.wait(Now::read().steady + SECOND, None)?;
                } else if !self.tailer.has_turns_left() {
                    break;
                }
            }
            let now = Now::read().steady;
            let is_settled = !self.tailer.wants_scan && !self.tailer.tracker.undecided;
            if is_settled || now > *deadline.get_or_insert(now + ONCE_PATIENCE) {
                self.cx.intake.set_unread(0);
                return self.tailer.scope.finish();
            }
            self.wait(self.cadence.retry(), None)?;
        }
    }

    fn next_scan(&self, watcher: &Watcher) -> Micros {
        let sweep = self.cadence.sweep(self.tailer.reading().poll_interval, watcher.polls());
        match (self.tailer.wants_scan, self.tailer.tracker.undecided) {
            (true, _) => sweep.min(self.cadence.earliest()),
            (false, true) => sweep.min(self.cadence.retry()),
            (false, false) => sweep,
        }
    }

    fn scan(&mut self, thorough: bool, watcher: Option<&mut Watcher>) {
        let start = Now::read();
        let listing = self.tailer.scan(start, thorough);
        // Containers come and go, so for them it is ordinary to find nothing.
        let selection = &self.tailer.tracker.rules().selection;
        if self.cadence.scanned == 0
            && selection.watched_folders.is_empty()
            && !listing.files.values().any(|file| file.selected)
        {
            let globs: Vec<_> = selection.paths.iter().map(|glob| &glob.text.text).collect();
            tracing::warn!("no file matches {globs:?} yet");
        }
        let is_new_ground = watcher.is_some_and(|watcher| watcher.follow(&listing, thorough));
        let now = Now::read().steady;
        self.cadence = Cadence {
            files: (listing.files.len() + 4 * listing.folders.len()) as Micros,
            scanned: now.max(1),
            scan_took: now - start.steady,
            swept: if thorough { Some(now) } else { self.cadence.swept }.filter(|_| !is_new_ground),
        };
        if thorough && self.cadence.files > MANY_FILES {
            drop(listing);
            crate::host::release_free_memory();
        }
    }

    /// Reads, unless the last batch is still waiting, and appends. Returns how many files had a turn.
    fn ship(&mut self) -> Result<usize> {
        let (Context { intake, .. }, now) = (self.cx, Now::read());
        let turns = if self.held_back { 0 } else { self.tailer.read(now, intake.block_bytes()) };
        // A position alone can wait. A container's holds its unfinished record, which each piece would store again.
        if !self.tailer.batch.is_empty() || !self.tailer.has_turns_left() || self.held_back {
            self.append(now)?;
        }
        if now.steady - self.gauged >= 100 * MILLISECOND || self.held_back || !self.tailer.has_turns_left() {
            self.gauged = now.steady;
            intake.set_unread(self.tailer.unread_bytes() + self.tailer.batch.bytes() as u64);
        }
        for Notice { trouble, path, message } in self.tailer.tracker.notices.fresh.drain(..) {
            tracing::warn!("{path:?}: {message}");
            if trouble == Trouble::Gap { intake.metrics().gaps.inc() } else { self.troubled_files.inc() }
        }
        Ok(turns)
    }

    fn append(&mut self, now: Now) -> Result<()> {
        let updates = self.tailer.updates();
        if !updates.is_empty() || !self.tailer.batch.is_empty() {
            self.held_back = self.cx.intake.try_append(&self.tailer.batch.blocks(now.wall), &updates)?.is_none();
        }
        if !self.held_back {
            self.tailer.appended();
        }
        Ok(())
    }

    /// Sleeps until a steady time, room in the queue, or, after a pause, a change in a watched folder.
    fn wait(&self, until: Micros, watch: Option<(&Watcher, Instant)>) -> Result<()> {
        let changed = async {
            let (watcher, pause_end) = watch?;
            watcher.changed_after(pause_end.saturating_duration_since(Instant::now())).await
        };
        self.cx.stop.block_on(async {
            tokio::select! {
                Some(()) = changed => {}
                _ = self.cx.intake.room(), if self.held_back => {}
                () = tokio::time::sleep(Now::read().until(until)) => {}
            }
        })?;
        Ok(())
    }
}
