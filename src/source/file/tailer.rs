//! Following files: scans, turns and the batch that they fill. It neither waits nor reads a clock.

use std::collections::BTreeSet;
use std::path::Path;

use shipq_storage::{Origin, StateUpdate};

use super::batch::Batch;
use super::disk::{Micros, Now, SECOND};
use super::frame::Records;
use super::notice::Trouble;
use super::read::{Outcome, Reading, Stop, Turn};
use super::schedule::{Class, Pick, Schedule};
use super::scope::{Admission, Found, Scope};
use super::select::Listing;
use super::track::{Checkpoint, Health, Order, Tracker, TrailId};

/// Unfinished records of idle files are kept in memory up to this, and past it read again when they are needed.
const CARRY_BUDGET: usize = 32 << 20;
const SMALL_CARRY: usize = 8 << 10;
const RETRY: Micros = 5 * SECOND;

pub struct Tailer<S> {
    pub tracker: Tracker,
    pub batch: Batch,
    /// Something has happened that only a scan can sort out.
    pub wants_scan: bool,
    pub scope: S,
    reading: Reading,
    schedule: Schedule,
    records: Records,
    /// Trails that the scope has not let through. Each scan tries them again.
    unadmitted: BTreeSet<TrailId>,
    scope_alarm: Option<Micros>,
}

impl<S: Scope> Tailer<S> {
    pub fn new(tracker: Tracker, reading: Reading, scope: S) -> Self {
        let (batch, schedule, records, unadmitted, scope_alarm) = Default::default();
        Self { tracker, batch, wants_scan: false, scope, reading, schedule, records, unadmitted, scope_alarm }
    }

    pub fn reading(&self) -> &Reading {
        &self.reading
    }

    /// Notes that the file at `path` may have changed.
    pub fn touch(&mut self, path: &Path) {
        self.wants_scan |= self.tracker.touch(path);
        self.wake();
    }

    pub fn scan(&mut self, now: Now, thorough: bool) -> Listing {
        self.wants_scan = false;
        let is_expecting = self.scope.before_scan(&mut self.tracker, now);
        let listing = self.tracker.scan(now, thorough);
        self.tracker.undecided |= is_expecting;
        self.tracker.woken.extend(std::mem::take(&mut self.unadmitted));
        if !self.tracker.woken.is_empty() {
            self.schedule.reorder();
            if self.tracker.rules().policy.order == Order::Name {
                // A new file ends the record that the one before it left open.
                self.tracker.woken.extend(self.schedule.ring(Micros::MAX));
            }
        }
        self.wake();
        listing
    }

    fn wake(&mut self) {
        for id in std::mem::take(&mut self.tracker.woken) {
            if let Some(trail) = self.tracker.trails.get(id).filter(|trail| trail.is_readable()) {
                self.schedule.wake(id, trail, self.tracker.rules());
            }
        }
    }

    /// Adds about `chunk_bytes` to the batch, and returns how many files had a turn.
    pub fn read(&mut self, now: Now, chunk_bytes: usize) -> usize {
        self.tracker.woken.extend(self.schedule.ring(now.steady));
        self.wake();
        let mut turns = 0;
        while self.batch.bytes() < chunk_bytes && self.serve(Class::Quick, now, chunk_bytes) {
            turns += 1;
        }
        let long = [Class::Backlog, Class::Compressed].into_iter().filter(|&class| self.serve(class, now, chunk_bytes));
        turns += long.count();
        let has_unread = |family: &Path| self.wants_scan || self.schedule.has_turns_for(family);
        self.scope_alarm = self.scope.expire(now, &has_unread, &mut self.batch);
        turns
    }

    /// When [`Self::read`] next has something to do, in steady time.
    pub fn next_read(&self) -> Option<Micros> {
        let at_once = self.has_turns_left().then_some(Micros::MIN);
        [at_once, self.schedule.next_alarm(), self.scope_alarm].into_iter().flatten().min()
    }

    pub fn has_turns_left(&self) -> bool {
        !self.schedule.is_idle()
    }

    pub fn unread_bytes(&self) -> u64 {
        let pending = self.schedule.pending().chain(self.unadmitted.iter().copied());
        pending.filter_map(|id| self.tracker.trails.get(id)).map(|trail| trail.unread_bytes()).sum()
    }

    /// The positions that go with the batch.
    pub fn updates(&self) -> Vec<StateUpdate> {
        self.tracker.updates().into_iter().chain(self.scope.updates()).collect()
    }

    /// The batch and its positions are in the queue.
    pub fn appended(&mut self) {
        self.batch.clear();
        self.tracker.mark_saved();
        self.scope.mark_saved();
    }

    fn serve(&mut self, class: Class, now: Now, chunk_bytes: usize) -> bool {
        let Some(pick) = self.schedule.pick(class, &self.tracker.trails, self.tracker.rules()) else { return false };
        let id = pick.trail;
        let Some(origin) = self.admit(id) else {
            self.schedule.finish(pick, false, false);
            return true;
        };
        let stop = if self.prepare(id, now) {
            self.take_turn(&pick, origin, now, chunk_bytes)
        } else {
            self.unavailable(id, now)
        };
        let trail = &mut self.tracker.trails[id];
        // With `--once`, what is written after reading began is for the next run.
        let is_past_goal =
            self.reading.once && !trail.saved.compressed && trail.reached > *trail.goal.get_or_insert(trail.saved.size);
        self.schedule.finish(pick, stop == Stop::More && !is_past_goal, trail.saved.compressed);
        match stop {
            Stop::Idle(alarm) => self.schedule.set_alarm(id, alarm),
            Stop::Finished if trail.held => self.tracker.lose(id, false, now),
            Stop::Overwritten => self.tracker.lose(id, true, now),
            Stop::More | Stop::Finished => {}
        }
        self.wants_scan |= self.tracker.trails[id].is_lost();
        self.tracker.trails.used(id, self.tracker.max_open);
        self.limit_carry(id);
        true
    }

    /// The origin of a trail's records, if it is to be read now.
    fn admit(&mut self, id: TrailId) -> Option<Origin> {
        let trail = self.tracker.trails.get(id).filter(|trail| trail.is_readable())?;
        match self.scope.admit(&trail.saved) {
            Admission::Ship(origin) => return Some(origin),
            admission @ (Admission::Expect | Admission::Wait) => {
                self.tracker.undecided |= matches!(admission, Admission::Expect);
                self.unadmitted.insert(id);
                return None;
            }
            Admission::GiveUp(reason) if trail.saved.has_unread() => {
                self.tracker.notices.tell(Trouble::Gap, &trail.saved.path, reason)
            }
            Admission::GiveUp(_) | Admission::Refuse => {}
        }
        let trail = &mut self.tracker.trails[id];
        (trail.refused, trail.unwanted) = (true, true);
        None
    }

    /// Opens the file if need be. False if the trail can't have its turn.
    fn prepare(&mut self, id: TrailId, now: Now) -> bool {
        let trail = &mut self.tracker.trails[id];
        if trail.is_lost() {
            return trail.touched;
        }
        // A turn checks a plain file as it reads.
        if trail.content.is_some() && !trail.saved.compressed && trail.saved.whole.is_none() {
            trail.touched = false;
            return true;
        }
        self.tracker.check(id, now) == Some(Health::Intact)
    }

    fn unavailable(&mut self, id: TrailId, now: Now) -> Stop {
        self.wants_scan = true;
        Stop::Idle((!self.tracker.trails[id].is_lost()).then_some(now.steady + RETRY))
    }

    fn take_turn(&mut self, pick: &Pick, mut origin: Origin, now: Now, chunk_bytes: usize) -> Stop {
        let (id, whole_files) = (pick.trail, self.tracker.rules().policy.whole_files);
        let trail = &mut self.tracker.trails[id];
        if trail.saved.compressed && !trail.saved.has_unread() {
            trail.content = None;
            return Stop::Finished;
        }
        let progress = |saved: &Checkpoint| (saved.offset, saved.resume, saved.drained_at, saved.whole, saved.size);
        let before = progress(&trail.saved);
        self.records.clear();
        let (batch, records, superseded) = (&mut self.batch, &mut self.records, pick.has_followers);
        let mut turn = Turn { reading: &self.reading, now, chunk_bytes, superseded, batch, records };
        let result = if trail.is_lost() {
            let outcome = turn.take_last(trail);
            Ok(outcome.map_or(Stop::Finished, |outcome| self.deliver(id, &origin, &outcome, now)))
        } else if whole_files {
            turn.take_piece(trail).map(|(stop, piece)| {
                if let Some(piece) = piece {
                    origin.fields.extend(piece.fields());
                    self.batch.add(&origin, self.records.spans[0].range(), &self.records);
                }
                stop
            })
        } else {
            turn.take(trail).map(|outcome| self.deliver(id, &origin, &outcome, now))
        };
        if progress(&self.tracker.trails[id].saved) != before {
            self.tracker.trails.changed(id);
        }
        result.unwrap_or_else(|error| {
            let trail = &mut self.tracker.trails[id];
            self.tracker.notices.failed(&trail.saved.path, &error);
            // A descriptor that has gone stale, as on NFS, is of no more use.
            (trail.content, trail.held) = (None, false);
            self.unavailable(id, now)
        })
    }

    /// Puts a turn's records in the batch.
    fn deliver(&mut self, id: TrailId, origin: &Origin, outcome: &Outcome, now: Now) -> Stop {
        let trail = &self.tracker.trails[id];
        let flaw = self.scope.deliver(Found { trail, origin, outcome, records: &self.records, now }, &mut self.batch);
        let marked = || flaw.map(|flaw| format!("some records ship with _error: {}", flaw.message()));
        if let Some(message) = outcome.warning.map(str::to_owned).or_else(marked) {
            self.tracker.notices.tell(Trouble::Flawed, &trail.saved.path, message);
        }
        outcome.stop
    }

    fn limit_carry(&mut self, id: TrailId) {
        let trails = &mut self.tracker.trails;
        let carried = |trail: &super::track::Trail| trail.cursor.as_ref().map_or(0, |cursor| cursor.carried_bytes());
        if carried(&trails[id]) > SMALL_CARRY && !trails[id].is_lost() && !trails[id].saved.compressed {
            let total: usize = self.schedule.pending().filter_map(|id| trails.get(id)).map(carried).sum();
            if total > CARRY_BUDGET.max(2 * self.reading.framing.max_record_bytes) {
                trails[id].cursor = None;
            }
        }
    }
}
