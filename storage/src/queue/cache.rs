//! Keeps a backlog out of the page cache.
//!
//! Left alone, gigabytes that are read once would push out the pages of the programs whose logs they are. Taking
//! fresh pages also costs several times the CPU of using the same ones again, most of all in a virtual machine.

use super::Queue;
use crate::fs::Open;
use crate::log::frame::Header;
use crate::log::scan::Scan;
use crate::log::segment::file_offset;

/// This much of the end of the queue stays cached, which covers the destinations that keep up.
const FRESH_BYTES: u64 = 36 << 20;
const STEP_BYTES: u64 = 4 << 20;

impl Queue {
    /// Lets go of what stopped being fresh when the committed end moved on from `old_end_offset`.
    pub(super) fn uncache_written(&self, old_end_offset: u64) {
        let view = self.view.lock();
        let layout = &view.state.layout;
        let (from, to) = (first_fresh(old_end_offset), first_fresh(layout.end.offset));
        if from == to {
            return;
        }
        let newest_first = (0..layout.segments.len()).rev().map(|index| layout.extent(index));
        let aged = newest_first.take_while(|extent| extent.end.offset > from).filter(|extent| extent.start.offset < to);
        let aged: Vec<_> = aged.collect();
        drop(view);
        for extent in aged {
            // Only a hint, so a failure doesn't matter.
            if let Ok(file) = self.files.fs.open(&self.files.path(extent.start), Open::Read) {
                file.done_with(file_offset(extent.start, to));
            }
        }
    }

    /// Every few megabytes, lets go of what has been read, unless a second consumer has yet to read it.
    pub(super) fn uncache_read(&self, scan: &Scan, frame: &Header) {
        let (end, is_last) = (frame.end(), frame.end() == scan.extent().end);
        let ends_step = frame.start.offset / STEP_BYTES < end.offset / STEP_BYTES;
        if !ends_step && !is_last {
            return;
        }
        let view = self.view.lock();
        let readers = view.state.consumers.values().filter(|consumer| consumer.input == crate::Input::Records);
        let is_needed = readers.filter(|reader| reader.state.cursor.record < end.record).count() > 1;
        let is_spent = !is_needed && (ends_step || end.offset <= first_fresh(view.state.layout.end.offset));
        drop(view);
        if is_spent {
            scan.done_with(frame);
        }
    }
}

/// It moves in steps, so that most commits have nothing to do.
fn first_fresh(end_offset: u64) -> u64 {
    end_offset.saturating_sub(FRESH_BYTES) / STEP_BYTES * STEP_BYTES
}
