//! Making the database anew: after it was lost or stale, and from an earlier format.

use super::recover::{Base, Verdict};
use super::tail::Tail;
use crate::error::Result;
use crate::log::segment::Segment;
use crate::state::cursors::Cursors;
use crate::state::store::Store;
use crate::state::{Head, State, Transaction};

/// A rebuild cannot know how many transactions it has lost, so it skips this many numbers. Otherwise an old copy of
/// the database could pass for newer than the rebuilt one.
pub(super) const REBUILD_SERIALS: u64 = 1 << 32;

/// Rolls the base forward over the frames, in one transaction.
pub(super) fn rebuild(
    store: &mut Store,
    base: Base,
    tail: &Tail<'_>,
    proven_offset: u64,
    verdict: Verdict,
    notes: &mut Vec<String>,
) -> Result<State> {
    let Base { mut state, changes, mark, cursors, is_blank, .. } = base;
    let rolled = tail.roll_forward(proven_offset.max(mark.end.offset))?;
    let (from, end) = (state.head.end, rolled.end.max(mark.end));
    let mut transaction = Transaction::new(store, &state);
    transaction.changes = changes;
    transaction.changes.extend(rolled.source_state);
    let repeats = if cursors.is_some() { "if the power was cut too, destinations" } else { "destinations" };
    match cursors {
        Some(cursors) if cursors.head.serial > state.head.serial => take_over(&mut transaction, cursors),
        Some(_) => {}
        None if is_blank => transaction.adopt_letter_files()?,
        None => drop_intents(&mut transaction)?,
    }
    if verdict == Verdict::New {
        Store::stamp_format(&mut transaction.changes);
    } else {
        transaction.head.serial = transaction.head.serial.max(mark.serial) + REBUILD_SERIALS;
    }
    (transaction.head.end, transaction.head.orphaned_until) = (end, end.record);
    // Where the files are gone, a segment without one makes readers report the gap.
    let is_covered = rolled.segments.first().is_some_and(|first| first.start.offset <= from.offset);
    let segments = (!is_covered).then(|| Segment::new(from)).into_iter().chain(rolled.segments);
    segments.filter(|segment| segment.start.offset < end.offset).for_each(|segment| transaction.put_segment(segment));
    transaction.commit()?.apply(&mut state);

    if verdict != Verdict::New {
        notes.push(format!(
            "the state database was {}, and is rebuilt from the files beside it ({} records taken back); \
             {repeats} may get their latest records again",
            if verdict == Verdict::Lost { "lost" } else { "out of date" },
            end.record.saturating_sub(from.record),
        ));
    }
    Ok(state)
}

fn take_over(transaction: &mut Transaction<'_>, Cursors { head, consumers, bundles }: Cursors) {
    for name in transaction.consumers.clone().keys().filter(|name| !consumers.contains_key(*name)) {
        transaction.delete_consumer(name);
    }
    consumers.iter().for_each(|(name, consumer)| transaction.put_consumer(name, (**consumer).clone()));
    (transaction.head, transaction.bundles) = (Head { end: transaction.head.end, ..head }, bundles);
}

/// An old intent may have been finished or discarded long since, and its staged files deleted.
fn drop_intents(transaction: &mut Transaction<'_>) -> Result<()> {
    for name in transaction.consumers.clone().keys() {
        let mut consumer = transaction.consumer(name)?;
        consumer.state.close_intent();
        consumer.format_1_letters.clear();
        transaction.clear_shelf(consumer.held_shelf());
        transaction.put_consumer(name, consumer);
    }
    Ok(())
}

/// Brings a database of an earlier format, or one that has just been rebuilt, to today's.
pub(super) fn upgrade(store: &mut Store, state: &mut State, notes: &mut Vec<String>) -> Result<()> {
    if store.has_current_format()? && !state.counts_old_letters() {
        return Ok(());
    }
    let mut transaction = Transaction::new(store, state);
    let lost_letters = if state.counts_old_letters() { transaction.bundle_old_letters()? } else { 0 };
    transaction.delete_old_letters()?;
    let had_letters = !transaction.changes.is_empty();
    Store::stamp_format(&mut transaction.changes);
    // It counts as a rebuild, after which the checkpoint is renewed.
    transaction.head.serial += REBUILD_SERIALS;
    transaction.commit()?.apply(state);
    notes.extend((lost_letters > 0).then(|| format!("{lost_letters} dead letters were lost with the database")));
    if had_letters { store.compact() } else { Ok(()) }
}
