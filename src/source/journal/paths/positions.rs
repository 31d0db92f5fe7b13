//! How far each journal file has been queued, and what it means when one is gone. Nothing here does I/O.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::{Deserialize, Serialize};
use shipq_storage::StateUpdate;

use super::header::{Header, Id};
use crate::source::file::disk::{Micros, SECOND};
use crate::source::file::track::{State, decode, encode, path_bytes};

/// The other keys are paths, which hold no zero.
const FILE_PREFIX: &[u8] = b"\0file/";
/// The value of a path whose files have positions of their own.
const BEGUN: &[u8] = b"\0files";
/// How long a file that is gone may come back, as with its mount, and not be read again.
const REMEMBER: Micros = 7 * 86_400 * SECOND;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
struct Position {
    /// The item of `paths` in which it was last seen.
    #[serde(with = "path_bytes")]
    path: PathBuf,
    series: Id,
    before: u64,
    /// The sequence number of the last entry queued, or 0.
    queued: u64,
    /// It is closed, and queued to its end.
    is_finished: bool,
    gone_since: Option<Micros>,
}

/// What is stored of a path.
pub enum Start<'a> {
    Unknown,
    /// One cursor for all its files, as an earlier format had it. Empty before the first entry.
    Cursor(&'a str),
    Begun,
}

#[derive(Default)]
pub struct Positions {
    files: BTreeMap<Id, Position>,
    paths: BTreeMap<Vec<u8>, Vec<u8>>,
    unsaved_files: BTreeSet<Id>,
    unsaved_paths: Vec<Vec<u8>>,
}

impl Positions {
    pub fn load(state: &State) -> Result<Self> {
        let mut all = Self::default();
        for (key, value) in state {
            match key.strip_prefix(FILE_PREFIX) {
                Some(id) => _ = all.files.insert(id.try_into()?, decode(value)?),
                None => _ = all.paths.insert(key.clone(), value.clone()),
            }
        }
        Ok(all)
    }

    pub fn start_of(&self, path: &Path) -> Start<'_> {
        match self.paths.get(path.as_os_str().as_bytes()) {
            None => Start::Unknown,
            Some(value) if value == BEGUN => Start::Begun,
            Some(cursor) => Start::Cursor(str::from_utf8(cursor).unwrap_or_default()),
        }
    }

    /// Skips each of the files up to a sequence number, unless it has a position already.
    pub fn begin(&mut self, path: &Path, files: impl IntoIterator<Item = (Header, u64)>) {
        for (header, skipped) in files {
            if !self.files.contains_key(&header.id) {
                self.note(path, &header, skipped);
            }
        }
        let key = path.as_os_str().as_bytes().to_vec();
        self.paths.insert(key.clone(), BEGUN.to_vec());
        self.unsaved_paths.push(key);
    }

    /// The path's cursor, if it still stands for this file's position.
    pub fn shared_cursor(&self, path: &Path, header: &Header) -> Option<&str> {
        let Start::Cursor(cursor) = self.start_of(path) else { return None };
        (!self.files.contains_key(&header.id)).then_some(cursor)
    }

    /// Drops the path's cursor once none of its files needs it.
    pub fn retire_cursor<'a>(&mut self, path: &Path, mut files: impl Iterator<Item = &'a Header>) {
        if matches!(self.start_of(path), Start::Cursor(_)) && files.all(|header| self.files.contains_key(&header.id)) {
            self.begin(path, []);
        }
    }

    pub fn queued(&self, header: &Header) -> u64 {
        self.files.get(&header.id).map_or(0, |position| position.queued)
    }

    pub fn has_unread(&self, header: &Header) -> bool {
        header.entries > 0 && self.queued(header) < header.last
    }

    /// Notes that a file is there, and queued at least up to a sequence number.
    pub fn note(&mut self, path: &Path, header: &Header, queued: u64) {
        let old = self.files.get(&header.id);
        let queued = queued.max(self.queued(header));
        let new = Position {
            path: path.to_owned(),
            series: header.series,
            before: old.map_or(header.before, |old| old.before),
            queued,
            is_finished: header.is_closed && (header.entries == 0 || queued >= header.last),
            gone_since: None,
        };
        if old != Some(&new) {
            self.files.insert(header.id, new);
            self.unsaved_files.insert(header.id);
        }
    }

    /// The files of a path that have only now been found missing.
    pub fn missing(&self, path: &Path, present: &HashSet<Id>) -> Vec<Id> {
        let is_missing =
            |id: &Id, file: &Position| !present.contains(id) && file.gone_since.is_none() && file.path == path;
        self.files.iter().filter(|(id, file)| is_missing(id, file)).map(|(id, _)| *id).collect()
    }

    /// Notes that a file is gone. True unless all its entries are known to have been queued.
    pub fn lose(&mut self, id: Id, now: Micros) -> bool {
        let Some(file) = self.files.get_mut(&id) else { return false };
        file.gone_since = Some(now);
        self.unsaved_files.insert(id);
        let file = &self.files[&id];
        let follows = |(other, next): (&Id, &Position)| {
            *other != id && next.series == file.series && next.before == file.queued.max(file.before)
        };
        !file.is_finished && !self.files.iter().any(follows)
    }

    pub fn forget_old(&mut self, now: Micros) {
        let old = self.files.extract_if(.., |_, file| file.gone_since.is_some_and(|since| now - since > REMEMBER));
        self.unsaved_files.extend(old.map(|(id, _)| id));
    }

    /// What has changed since the last call.
    pub fn take_updates(&mut self) -> Vec<StateUpdate> {
        let file = |id: Id| StateUpdate { key: [FILE_PREFIX, &id].concat(), value: self.files.get(&id).map(encode) };
        let paths = self.unsaved_paths.drain(..).map(|key| StateUpdate { key, value: Some(BEGUN.to_vec()) });
        std::mem::take(&mut self.unsaved_files).into_iter().map(file).chain(paths).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn header(id: u8, before: u64, last: u64, is_closed: bool) -> Header {
        let (id, series, stat) = ([id; 16], [9; 16], Default::default());
        Header { id, series, entries: last - before, before, last, first_time: 0, is_closed, is_wrecked: false, stat }
    }

    #[test]
    fn a_removed_file_is_a_gap_unless_it_is_known_to_have_been_read() {
        for (is_closed, queued, next_starts_after, is_gap) in
            [(true, 10, 30, false), (true, 9, 10, true), (false, 10, 10, false), (false, 10, 12, true)]
        {
            let mut positions = Positions::default();
            positions.note("j".as_ref(), &header(1, 0, 10, is_closed), queued);
            positions.note("j".as_ref(), &header(2, next_starts_after, 40, false), 0);
            assert_eq!(positions.missing("j".as_ref(), &HashSet::from([[2; 16]])), [[1; 16]]);
            assert_eq!(positions.lose([1; 16], 0), is_gap);
            positions.forget_old(REMEMBER);
            assert_eq!(positions.queued(&header(1, 0, 10, true)), queued);
            positions.forget_old(REMEMBER + 1);
            assert_eq!(positions.queued(&header(1, 0, 10, true)), 0);
        }
    }

    #[test]
    fn the_stored_bytes_stay_the_same() {
        let mut positions = Positions::default();
        positions.begin("j".as_ref(), [(header(1, 2, 10, true), 7)]);
        let state: Vec<_> = positions.take_updates().into_iter().map(|set| (set.key, set.value.unwrap())).collect();
        let file = ([b"\0file/", &[1; 16][..]].concat(), [b"\x01\x01j", &[9; 16][..], &[2, 7, 0, 0]].concat());
        assert_eq!(state, [file, (b"j".to_vec(), b"\0files".to_vec())]);
        assert_eq!(Positions::load(&state).unwrap().files, positions.files);
    }
}
