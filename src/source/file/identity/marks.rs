//! Earlier positions in a file, to fall back on when a power cut takes its end.
//!
//! Few programs sync their logs, so after a crash the queue can hold lines that the file has lost.

use std::io;

use serde::{Deserialize, Serialize};

use super::{Bytes, Fingerprint};

/// A file that agrees for less than this may have been written anew by a program that always starts alike.
const FIRST_BYTES: u64 = 64 << 10;
const LEAST_STEP_BYTES: u64 = 4 << 10;

/// In ascending order, and the further back the further apart.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Marks(Vec<Mark>);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
struct Mark {
    /// The start of a record.
    offset: u64,
    /// The end of the fingerprint at that time.
    end: (u64, u64),
}

impl Marks {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Notes that a record starts at `offset` of the content that `seen` describes.
    pub fn note(&mut self, offset: u64, seen: &Fingerprint) {
        self.0.retain(|mark| mark.offset <= offset);
        let due = self.0.last().map_or(FIRST_BYTES, |last| last.offset + LEAST_STEP_BYTES);
        if offset < due || seen.ends_in_hole() {
            return;
        }
        self.0.push(Mark { offset, end: seen.end() });
        for middle in (1..self.0.len() - 1).rev() {
            let (before, after) = (self.0[middle - 1].offset, self.0[middle + 1].offset);
            if after - before <= 3 * (offset - after) {
                self.0.remove(middle);
            }
        }
    }

    /// The last offset up to which `content` is still what was `seen`, and the fingerprint at that time.
    pub fn last_intact(&self, seen: &Fingerprint, content: &mut impl Bytes) -> io::Result<Option<(u64, Fingerprint)>> {
        for mark in self.0.iter().rev() {
            if let Some(earlier) = seen.cut_to(mark.end)
                && earlier.is_continued_by(content)?
            {
                return Ok(Some((mark.offset, earlier)));
            }
        }
        Ok(None)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn marks_stay_few_and_one_is_always_near() {
        let (mut marks, end) = (Marks::default(), 256 << 20);
        (0..=end).step_by(LEAST_STEP_BYTES as usize).for_each(|offset| marks.note(offset, &Fingerprint::default()));
        assert!(marks.0.len() <= 20, "{}", marks.0.len());
        for lost in (12..28).map(|power| 1 << power) {
            let nearest = marks.0.iter().rfind(|mark| mark.offset <= end - lost).unwrap();
            assert!(end - nearest.offset <= 4 * lost + LEAST_STEP_BYTES, "{lost}");
        }
    }
}
