//! When equal bytes mean that one file carries on from another.
//!
//! A long match is proof. A short one may be a banner that every file starts with, so the shorter the match, the more
//! the names and times have to agree. In doubt a file is new: a repeat does less harm than a loss.

use std::path::Path;

use super::{Likeness, plain_name, rotation_bases};
use crate::source::file::disk::{FileId, Micros, SECOND, Stat};

/// A match this long is no coincidence.
const STRONG_BYTES: u64 = 4096;
/// A match shorter than this is one short line, which a program may well write twice.
const WEAK_BYTES: u64 = 64;
/// Tools that carry a modification time over may round it.
const TIME_SLACK: Micros = 2 * SECOND;
/// A file left alone for this long is not in the middle of being copied.
const SETTLE: Micros = SECOND;

/// A trail whose file is gone, or no longer holds its bytes.
pub struct Lost<'a> {
    pub path: &'a Path,
    /// The live file of which it is, or was, a generation.
    pub family: &'a Path,
    pub file: FileId,
    pub seen_bytes: u64,
    pub first_modified: Micros,
    pub last_modified: Micros,
    /// The file is still there, with other content.
    pub overwritten: bool,
    pub noticed: Micros,
}

/// A file that no trail is in.
pub struct Sighting<'a> {
    pub path: &'a Path,
    pub stat: Stat,
    /// It is compressed data that stops before its end.
    pub incomplete: bool,
    /// Some process is known to have it open for writing.
    pub has_writer: bool,
}

impl Sighting<'_> {
    pub fn is_settled(&self, now: Micros) -> bool {
        (now - self.stat.modified).abs() >= SETTLE
    }
}

/// Of several files that could carry a trail on, the strongest does.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Strength {
    same_file: bool,
    /// How far hashes bear the match out.
    checked_bytes: u64,
    complete: bool,
    matched_bytes: u64,
    rotated_name: bool,
}

impl Strength {
    /// No other file could be a better heir.
    pub fn is_proof(self) -> bool {
        self.same_file || (self.complete && self.matched_bytes >= STRONG_BYTES)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Claim {
    No,
    /// The file is being written, and may turn out to be a copy.
    Wait,
    Yes(Strength),
}

/// Whether `file`, whose content has this `likeness` to a lost trail's, carries that trail on.
pub fn claim(lost: &Lost, file: &Sighting, likeness: &Likeness, now: Micros) -> Claim {
    let same_file = file.stat.id.is_like(lost.file);
    let same_path = file.path == lost.path;
    let rotated_name = !same_file && !same_path && is_generation(file.path, lost);
    let predates = file.stat.modified < lost.first_modified - TIME_SLACK;
    // Nothing can be copied from content that is already gone.
    let could_be_copy = !same_file && !predates && file.stat.born() <= lost.noticed;
    let (complete, matched_bytes) = match likeness {
        Likeness::Different => return Claim::No,
        Likeness::Continues => (true, lost.seen_bytes),
        Likeness::Shorter(theirs) => (false, theirs.len()),
    };
    let (strong, weak) = (matched_bytes >= STRONG_BYTES, matched_bytes < WEAK_BYTES);
    let carries_on = if complete {
        match (same_file, same_path) {
            (true, _) => !lost.overwritten || strong,
            (false, true) => !weak,
            (false, false) if rotated_name => !predates || strong,
            (false, false) => {
                let moved = !weak && file.path.file_name() == lost.path.file_name();
                // A short copy is made in a moment, so it is no older than its last bytes.
                let is_fresh = file.stat.born() >= lost.last_modified - TIME_SLACK;
                could_be_copy && (moved || (!file.has_writer && (strong || (lost.overwritten && is_fresh))))
            }
        }
    } else if !file.is_settled(now) && (file.incomplete || (same_path && strong)) {
        return Claim::Wait;
    } else {
        // A copy that lacks our last bytes was finished before they were written.
        let in_time = file.stat.modified <= lost.last_modified + TIME_SLACK;
        match lost.overwritten {
            true if rotated_name => !predates && file.stat.born().min(file.stat.modified) <= lost.noticed,
            true => could_be_copy && !file.has_writer && in_time && !weak,
            false => !predates && rotated_name && in_time,
        }
    };
    // A compressor sets the time that it carries over last of all.
    if !carries_on && rotated_name && !file.is_settled(now) && plain_name(file.path) != file.path {
        return Claim::Wait;
    }
    // As far as the hashes go, a later generation with the same banner can look like a longer copy.
    let matched_bytes = if complete || file.stat.modified <= lost.last_modified { matched_bytes } else { 0 };
    let checked_bytes = if complete { matched_bytes } else { (matched_bytes + 1).next_power_of_two() / 2 };
    if carries_on {
        Claim::Yes(Strength { same_file, checked_bytes, complete, matched_bytes, rotated_name })
    } else {
        Claim::No
    }
}

fn is_generation(path: &Path, lost: &Lost) -> bool {
    plain_name(path) == plain_name(lost.path) || rotation_bases(path).iter().any(|base| base == lost.family)
}

/// What it would mean if a new file held nothing that a followed file doesn't.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kinship {
    /// Nothing: files may be equal.
    None,
    /// It is a rotator's copy, and never ships beside the original.
    Copy,
    /// It has only just appeared. If it is a copy, the original is about to be truncated.
    Suspect,
}

/// `original` is the path of a followed file in `family`, or None once that file is deleted.
pub fn copy_kinship(file: &Sighting, original: Option<&Path>, id: FileId, family: &Path, now: Micros) -> Kinship {
    let younger = file.stat.id.born >= id.born;
    let compressed_twin = original.is_some_and(|original| plain_name(original) == plain_name(file.path));
    let copied_from = younger && original.is_none_or(|original| original == family);
    if compressed_twin || (copied_from && rotation_bases(file.path).iter().any(|base| base == family)) {
        Kinship::Copy
    } else if younger && !file.is_settled(now) && now - file.stat.born() < 10 * SETTLE {
        Kinship::Suspect
    } else {
        Kinship::None
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::source::file::identity::Fingerprint;

    const NOW: Micros = 100 * SECOND;
    const OURS: FileId = FileId { device: 1, inode: 1, born: Some(0) };
    const OTHER: FileId = FileId { device: 1, inode: 2, born: Some(50 * SECOND) };

    fn lost(seen_bytes: u64, overwritten: bool) -> Lost<'static> {
        let path = Path::new("/l/app.log");
        let (first_modified, last_modified) = (10 * SECOND, 50 * SECOND);
        Lost { path, family: path, file: OURS, seen_bytes, first_modified, last_modified, overwritten, noticed: NOW }
    }

    fn sighting(path: &str, id: FileId, modified: Micros) -> Sighting<'_> {
        let stat = Stat { id, modified, ..Stat::default() };
        Sighting { path: Path::new(path), stat, incomplete: false, has_writer: false }
    }

    fn continues(lost: &Lost, path: &str, id: FileId) -> bool {
        matches!(claim(lost, &sighting(path, id, 50 * SECOND), &Likeness::Continues, NOW), Claim::Yes(_))
    }

    fn shorter(len: usize) -> Likeness {
        let mut fingerprint = Fingerprint::default();
        fingerprint.extend(0, &vec![1; len]);
        Likeness::Shorter(fingerprint)
    }

    #[test]
    fn a_short_match_needs_a_rotated_name() {
        assert!(continues(&lost(20, false), "/l/app.log.1.gz", OTHER));
        assert!(!continues(&lost(20, false), "/l/app.log", OTHER));
        assert!(!continues(&lost(2048, false), "/l/other.log", OTHER));
        assert!(continues(&lost(2048, false), "/l/app.log", OTHER));
        assert!(continues(&lost(5000, false), "/l/other.log", OTHER));
    }

    #[test]
    fn a_file_made_after_the_loss_is_no_copy() {
        let later = FileId { born: Some(NOW + 1), ..OTHER };
        assert!(!continues(&lost(5000, false), "/l/other.log", later));
    }

    #[test]
    fn a_truncated_file_that_repeats_its_banner_is_new() {
        assert!(!continues(&lost(2048, true), "/l/app.log", OURS));
        assert!(continues(&lost(5000, true), "/l/app.log", OURS));
    }

    #[test]
    fn a_shorter_copy_must_date_from_before_our_last_bytes() {
        let judge =
            |modified| claim(&lost(9000, false), &sighting("/l/app.log.1", OTHER, modified), &shorter(100), NOW);
        assert!(matches!(judge(50 * SECOND), Claim::Yes(_)));
        assert_eq!(judge(70 * SECOND), Claim::No);
        assert_eq!(judge(SECOND), Claim::No);
    }

    #[test]
    fn a_file_being_rewritten_is_given_time() {
        let judge = |modified| claim(&lost(9000, true), &sighting("/l/app.log", OURS, modified), &shorter(5000), NOW);
        assert_eq!(judge(NOW), Claim::Wait);
        assert_eq!(judge(NOW - SETTLE), Claim::No);
    }

    #[test]
    fn only_a_rotators_copy_is_held_back_for_good() {
        let live = Path::new("/l/app.log");
        let kinship =
            |path, modified| copy_kinship(&sighting(path, OTHER, modified), Some(live), OURS, live, 55 * SECOND);
        assert_eq!(kinship("/l/app.log.1", 50 * SECOND), Kinship::Copy);
        assert_eq!(kinship("/l/saved.log", 55 * SECOND), Kinship::Suspect);
        assert_eq!(kinship("/l/saved.log", 50 * SECOND), Kinship::None);
    }
}
