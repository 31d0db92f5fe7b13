//! Keeps a backlog out of the page cache.
//!
//! Left alone, gigabytes that are read once would push out the pages of the programs whose logs they are. Taking
//! fresh pages also costs several times the CPU of using the same ones again, most of all in a virtual machine.

use super::Queue;
use crate::Range;
use crate::fs::Open;
use crate::log::frame::Header;
use crate::log::scan::Scan;

/// A segment stays cached until this much follows it, which covers the destinations that keep up.
const FRESH_BYTES: u64 = 48 << 20;
const STEP_BYTES: u64 = 4 << 20;

impl Queue {
    /// Lets go of the segments that stopped being fresh when the committed end moved on from `old_end_offset`.
    pub(super) fn uncache_written(&self, old_end_offset: u64) {
        let view = self.view.lock();
        let layout = &view.state.layout;
        let newest_first = (0..layout.segments.len()).rev().map(|index| layout.extent(index));
        let aged: Vec<_> = newest_first
            .take_while(|extent| is_fresh(*extent, old_end_offset))
            .filter(|extent| !is_fresh(*extent, layout.end.offset))
            .collect();
        drop(view);
        for extent in aged {
            // Only a hint, so a failure doesn't matter.
            self.files.fs.open(&self.files.path(extent.start), Open::Read).and_then(|file| file.drop_cache()).ok();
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
        let is_spent = !is_needed && (ends_step || !is_fresh(scan.extent(), view.state.layout.end.offset));
        drop(view);
        if is_spent {
            scan.done_with(frame);
        }
    }
}

fn is_fresh(extent: Range, end_offset: u64) -> bool {
    extent.end.offset + FRESH_BYTES > end_offset
}
