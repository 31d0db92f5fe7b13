//! Bringing the state and the segments into agreement, at start-up and after any failure.

use std::sync::atomic::Ordering;

use super::Queue;
use super::rebuild::{REBUILD_SERIALS, rebuild, upgrade};
use super::tail::Tail;
use crate::Position;
use crate::error::{Error, IoContext, Result};
use crate::fs::FileSystem;
use crate::log::segment::{Layout, SegmentDir};
use crate::log::writer::Writer;
use crate::state::checkpoint::{Checkpoint, Mark};
use crate::state::cursors::Cursors;
use crate::state::store::{Changes, Store};
use crate::state::{Head, State};

/// What each witness says of the queue's progress. Those of another log are left out.
#[derive(Debug, Clone, Copy, Default)]
struct Evidence {
    database_serial: Option<u64>,
    checkpoint_serial: Option<u64>,
    /// The highest in the mark and the copies of the cursors.
    mark_serial: Option<u64>,
    has_segments: bool,
    /// A frame says that more was committed than the database knows of.
    frames_are_ahead: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Verdict {
    New,
    /// Anything past the database's end was never committed.
    Current,
    Stale,
    Lost,
}

fn judge(evidence: Evidence) -> Verdict {
    let Evidence { database_serial, checkpoint_serial, mark_serial, has_segments, frames_are_ahead } = evidence;
    match (database_serial, checkpoint_serial.max(mark_serial)) {
        (None, None) if !has_segments => Verdict::New,
        (None, _) => Verdict::Lost,
        (Some(database), Some(witness)) if witness > database => Verdict::Stale,
        (Some(_), _) if frames_are_ahead => Verdict::Stale,
        (Some(_), _) => Verdict::Current,
    }
}

pub(super) fn new_identity(fs: &dyn FileSystem) -> u128 {
    u128::from(fs.random()) << 64 | u128::from(fs.random())
}

/// The state to start from, before the tail is looked at.
pub(super) struct Base {
    pub state: State,
    /// What makes the database hold `state`.
    pub changes: Changes,
    /// Neither the database nor the checkpoint is left.
    pub is_blank: bool,
    pub mark: Mark,
    pub cursors: Option<Cursors>,
    evidence: Evidence,
}

impl Queue {
    /// The caller holds `committing`. Appends that were not committed are lost.
    pub(super) fn recover_if_in_doubt(&self) -> Result<()> {
        if !self.is_in_doubt() {
            return Ok(());
        }
        let mut writer = self.writer.lock();
        let mut store = self.store.lock();
        let (files, mut notes) = (self.files.waiting(), Vec::new());
        let recovered = self.shared.reserve.spending_if_full(|| recover(&files, &mut store, &mut notes));
        notes.iter().for_each(|note| tracing::warn!(queue = %files.dir.display(), "{note}"));
        let (state, evidence) = recovered?;

        // A power cut may have set these back.
        store.mark(&state.head);
        Cursors::NAMES.iter().for_each(|_| store.copy_cursors(&Cursors::of(&state)));
        *writer = Writer::new(self.files.clone(), state.head.log_id, state.head.end);
        let mut view = self.view.lock();
        view.resets.push(state.head.end.offset);
        view.checkpoint_serial = evidence.checkpoint_serial.unwrap_or(0);
        view.rebuilds += u64::from(matches!(judge(evidence), Verdict::Stale | Verdict::Lost));
        let is_rebuilt = state.head.serial >= view.checkpoint_serial + REBUILD_SERIALS;
        (view.state, view.recovery) = (state, notes);
        self.in_doubt.store(false, Ordering::SeqCst);
        drop(view);
        if is_rebuilt {
            self.try_checkpoint(&mut store);
        }
        self.sweep_letters(&mut store)?;
        self.sweep(store)
    }
}

fn recover(files: &SegmentDir, store: &mut Store, notes: &mut Vec<String>) -> Result<(State, Evidence)> {
    let on_disk = files.list()?;
    let mut base = base(files, store, &on_disk, notes)?;
    let tail = Tail::find(files, base.state.head.log_id, &base.state.layout, &on_disk)?;
    let proven_offset = tail.proven_offset()?;
    base.evidence.frames_are_ahead = proven_offset > base.state.head.end.offset;
    let (evidence, verdict) = (base.evidence, judge(base.evidence));

    // A killed process may have left names that only the cache knows, and the state is about to rely on them.
    files.fs.sync_dir(&files.dir).during("sync", &files.dir)?;
    let mut state = match verdict {
        Verdict::Current => base.state,
        _ => rebuild(store, base, &tail, proven_offset, verdict, notes)?,
    };
    let cut_bytes = tail.cut(state.head.end, verdict != Verdict::Current)?;
    if cut_bytes > 0 {
        notes.push(format!("cut {cut_bytes} bytes that were never committed from the end of the queue"));
    }
    upgrade(store, &mut state, notes)?;
    Ok((state, evidence))
}

/// The newer of the database and the checkpoint, or else an empty state at the first segment.
fn base(files: &SegmentDir, store: &mut Store, on_disk: &[Position], notes: &mut Vec<String>) -> Result<Base> {
    // These refuse an unknown format, so they come before anything is written.
    let (checkpoint, copies) = (Checkpoint::read(files)?, Cursors::read(files)?);
    let marks: Vec<_> = Mark::read(files)?.into_iter().chain(copies.iter().map(|copy| Mark::of(&copy.head))).collect();
    let newest_log_id = on_disk.iter().rev().find_map(|&start| files.log_id(start).transpose()).transpose()?;

    let has_history = !on_disk.is_empty() || checkpoint.is_some() || !marks.is_empty();
    let stored = match store.open().and_then(|()| load_own_state(files, store, on_disk, newest_log_id)) {
        Err(error @ Error::Damaged { .. }) => {
            // With no history, it is what a crash left of a database being created.
            notes.extend(has_history.then(|| format!("{error}; it is kept as state.redb.damaged")));
            store.set_aside()?;
            None
        }
        other => other?,
    };
    let log_id = (stored.as_ref().map(|state| state.head.log_id).or(newest_log_id))
        .or(checkpoint.as_ref().map(|checkpoint| checkpoint.head.log_id))
        .or(marks.first().map(|mark| mark.log_id))
        .unwrap_or_else(|| files.fs.random());
    let checkpoint = checkpoint.filter(|checkpoint| checkpoint.head.log_id == log_id);
    let mark = marks.into_iter().filter(|mark| mark.log_id == log_id).max_by_key(|mark| mark.serial);
    let cursors = copies.into_iter().filter(|copy| copy.head.log_id == log_id).max_by_key(|copy| copy.head.serial);
    let evidence = Evidence {
        database_serial: stored.as_ref().map(|state| state.head.serial),
        checkpoint_serial: checkpoint.as_ref().map(|checkpoint| checkpoint.head.serial),
        mark_serial: mark.map(|mark| mark.serial),
        has_segments: !on_disk.is_empty(),
        frames_are_ahead: false,
    };
    let (mark, is_blank) = (mark.unwrap_or_default(), stored.is_none() && checkpoint.is_none());

    let (state, changes) = match (stored, checkpoint) {
        (_, Some(checkpoint)) if evidence.checkpoint_serial > evidence.database_serial => checkpoint.restore(store)?,
        (Some(state), _) => (state, Changes::new()),
        (None, _) => {
            let end = on_disk.first().copied().unwrap_or(mark.end);
            let head = Head { log_id, identity: new_identity(&*files.fs), end, ..Head::default() };
            (State { head, layout: Layout { end, ..Layout::default() }, ..State::default() }, Changes::new())
        }
    };
    Ok(Base { state, changes, is_blank, mark, cursors, evidence })
}

/// The database's state, unless none of the segments is its own.
fn load_own_state(
    files: &SegmentDir,
    store: &mut Store,
    on_disk: &[Position],
    newest_log_id: Option<u64>,
) -> Result<Option<State>> {
    let Some(state) = State::load(store)? else { return Ok(None) };
    if newest_log_id.is_none_or(|id| id == state.head.log_id) {
        return Ok(Some(state));
    }
    for &start in on_disk {
        if files.log_id(start)? == Some(state.head.log_id) {
            return Ok(Some(state));
        }
    }
    Err(store.damaged("it belongs to another queue"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_decision_table() {
        use Verdict::*;
        let rows = [
            // database, checkpoint, mark, segments, frames ahead
            (None, None, None, false, false, New),
            (None, None, None, true, false, Lost),
            (None, Some(3), None, false, false, Lost),
            (None, None, Some(3), false, false, Lost),
            (Some(5), None, None, true, false, Current),
            (Some(5), Some(5), Some(4), true, false, Current),
            (Some(5), Some(6), None, true, false, Stale),
            (Some(5), Some(2), Some(6), true, false, Stale),
            (Some(5), Some(5), Some(5), true, true, Stale),
        ];
        for (database_serial, checkpoint_serial, mark_serial, has_segments, frames_are_ahead, verdict) in rows {
            let evidence = Evidence { database_serial, checkpoint_serial, mark_serial, has_segments, frames_are_ahead };
            assert_eq!(judge(evidence), verdict, "{evidence:?}");
        }
    }
}
