//! Files that no trail is in.

use std::io;
use std::path::{Path, PathBuf};

use super::{Compression, Tracker, Trail, TrailId};
use crate::source::file::content::{Content, Packing, unreadable_format};
use crate::source::file::disk::{FileId, Kind, Stat};
use crate::source::file::identity::{Fingerprint, Sighting, rotation_bases};
use crate::source::file::select::{Entry, Listing};
use crate::source::file::{HashMap, HashSet};

pub struct Candidate {
    pub path: PathBuf,
    pub entry: Entry,
    pub stat: Stat,
    /// The live file of which its name makes it a generation.
    pub family: Option<PathBuf>,
    /// The trail that was started for it while it was empty.
    pub blank: Option<TrailId>,
    /// Kept open from an earlier step.
    pub opened: Option<Box<Opened>>,
    /// It may yet carry on a trail.
    pub waiting: bool,
}

pub struct Opened {
    pub content: Content,
    pub head: Fingerprint,
}

impl Candidate {
    pub fn sighting(&self, content: &Content) -> Sighting<'_> {
        Sighting { path: &self.path, stat: self.stat, incomplete: content.flaw().is_some(), has_writer: false }
    }
}

/// A verdict on a file that holds until the file changes.
pub struct Parked {
    stat: Stat,
    reason: Reason,
    touched: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reason {
    /// It is too old, or empty, or nothing to do with this source.
    Unneeded,
    /// Opening it failed. Thorough scans try again.
    Unreadable,
    /// It is the file of this trail, under another name.
    AliasOf(TrailId, FileId),
    /// It holds nothing that this trail's file doesn't.
    CopyOf(TrailId, FileId),
    /// It is looked at in every scan.
    Undecided,
}

impl Parked {
    /// True if a scan should follow.
    pub fn touch(&mut self) -> bool {
        self.touched = true;
        !matches!(self.reason, Reason::AliasOf(..) | Reason::Unreadable)
    }
}

impl Tracker {
    /// The selected files and their generations that have to be judged.
    pub(super) fn candidates(&mut self, listing: &Listing, thorough: bool) -> Vec<Candidate> {
        self.parked.retain(|path, _| listing.files.contains_key(path));
        let is_new =
            |path: &Path| self.trail_at(path).is_none_or(|id| self.trails[id].is_blank() && self.trails[id].touched);
        let unfollowed: Vec<_> = listing.files.iter().filter(|(path, _)| is_new(path)).collect();
        if unfollowed.is_empty() {
            return Vec::new();
        }
        let families: HashSet<&Path> = self.trails.iter().map(|(_, trail)| trail.saved.family.as_path()).collect();
        let is_family = |base: &PathBuf| {
            families.contains(base.as_path()) || listing.files.get(base).is_some_and(|entry| entry.selected)
        };
        let candidate = |(path, entry): (&PathBuf, &Entry)| {
            let parked = self.parked.get(path).filter(|parked| self.still_holds(parked.reason, thorough));
            // An empty file may have become an heir before the event that says so is read.
            let is_quiet =
                |parked: &Parked| !parked.touched && parked.stat.size > 0 && parked.stat.id.inode == entry.inode;
            if !thorough && parked.is_some_and(is_quiet) {
                return None;
            }
            let (family, blank) = (rotation_bases(path).into_iter().find(is_family), self.trail_at(path));
            let relevant = entry.selected || family.is_some() || blank.is_some();
            let candidate = relevant.then(|| self.candidate(path, entry))??;
            parked.is_none_or(|parked| parked.stat != candidate.stat).then_some(Candidate {
                family,
                blank,
                ..candidate
            })
        };
        unfollowed.into_iter().filter_map(candidate).collect()
    }

    pub(super) fn candidate(&self, path: &Path, entry: &Entry) -> Option<Candidate> {
        let stat = self.disk.stat(path).ok().filter(|stat| stat.kind == Kind::File)?;
        let (path, entry) = (path.to_owned(), entry.clone());
        Some(Candidate { path, entry, stat, family: None, blank: None, opened: None, waiting: false })
    }

    fn still_holds(&self, reason: Reason, thorough: bool) -> bool {
        match reason {
            Reason::Unneeded => true,
            Reason::Unreadable => !thorough,
            Reason::AliasOf(id, file) | Reason::CopyOf(id, file) => {
                self.trails.get(id).is_some_and(|trail| trail.saved.file == file && !trail.is_lost() && !trail.held)
            }
            Reason::Undecided => false,
        }
    }

    pub(super) fn park(&mut self, candidate: &Candidate, reason: Reason) {
        self.undecided |= reason == Reason::Undecided;
        self.parked.insert(candidate.path.clone(), Parked { stat: candidate.stat, reason, touched: false });
    }

    pub(super) fn is_parked_for_good(&self, path: &Path) -> bool {
        self.parked.get(path).is_some_and(|parked| parked.reason != Reason::Undecided && parked.stat.size > 0)
    }

    /// Selected files that have no trail and are no other name for one that has, with their sizes.
    pub fn unfollowed<'a>(&'a self, listing: &'a Listing) -> impl Iterator<Item = (&'a Path, u64)> {
        let counts = |path: &Path, parked: &Parked| {
            !matches!(parked.reason, Reason::AliasOf(..))
                && self.trail_at(path).is_none()
                && listing.files.get(path).is_some_and(|entry| entry.selected)
        };
        let parked = self.parked.iter().filter(move |(path, parked)| counts(path, parked));
        parked.map(|(path, parked)| (path.as_path(), parked.stat.size))
    }

    /// The trail of each file that is in its place.
    pub(super) fn by_file(&self) -> HashMap<FileId, TrailId> {
        let placed = |trail: &Trail| !trail.is_lost() && !trail.held;
        self.trails.iter().filter(|(_, trail)| placed(trail)).map(|(id, trail)| (trail.saved.file, id)).collect()
    }

    pub(super) fn open(&self, candidate: &mut Candidate) -> io::Result<Opened> {
        if let Some(opened) = candidate.opened.take() {
            return Ok(*opened);
        }
        let handle = self.disk.open(&candidate.path)?;
        // Taken before the read, or a verdict on no bytes could be kept for a file that has since got some.
        let (stat, mut start) = (handle.stat()?, [0; 8]);
        let count = handle.read_at(0, &mut start)?;
        if stat.id != candidate.stat.id {
            return Err(io::ErrorKind::NotFound.into());
        }
        candidate.stat = stat;
        let compressed =
            self.is_compressed(&start[..count]).map_err(|cause| io::Error::new(io::ErrorKind::Unsupported, cause))?;
        let mut content = Content::new(handle, compressed);
        let head = if count == 0 { Fingerprint::default() } else { Fingerprint::of_head(&mut content)? };
        Ok(Opened { content, head })
    }

    fn is_compressed(&self, start: &[u8]) -> Result<bool, String> {
        let policy = self.rules.policy;
        match (policy.compression, Packing::of(start), unreadable_format(start)) {
            _ if policy.whole_files || start.is_empty() => Ok(false),
            (Compression::None, ..) | (Compression::Auto, None, None) => Ok(false),
            (Compression::Auto, Some(_), _) | (_, Some(Packing::Gzip), _) => Ok(true),
            (Compression::Gzip, ..) => Err("it is not gzip".into()),
            (.., Some(format)) => Err(format!("it is in {format} format; only text, gzip, zstd and bzip2 are read")),
        }
    }
}
