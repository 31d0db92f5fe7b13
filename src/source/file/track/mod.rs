//! Keeping trails and files matched up as files come, go and change places.
//!
//! A scan lists the folders, finds each trail's file (`locate`), gives trails without one to the files that carry them
//! on (`inherit`), and starts trails for the files that are left (`adopt`).

mod adopt;
mod candidate;
mod checkpoint;
mod inherit;
mod locate;
mod trail;
mod trails;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use candidate::Parked;
pub use checkpoint::{Checkpoint, Compression, Order, Policy, Rules, StartAt, TrailId, decode, encode, path_bytes};
use checkpoint::{RULES_KEY, trail_id};
use shipq_storage::StateUpdate;
pub use trail::{Health, Trail};
pub use trails::Trails;

use super::disk::{Child, Disk, Kind, Micros, Now, SECOND};
use super::notice::{Notices, Trouble};
use super::select::Listing;
use crate::source::file::HashMap;

/// How long a lost trail waits for undecided files before its last bytes ship and a gap is reported.
const HEIR_PATIENCE: Micros = 10 * SECOND;
/// How long a copy of a lost trail is looked out for.
const REMEMBER: Micros = 600 * SECOND;
/// The same when its folder is missing or empty, as a mount point is.
const REMEMBER_UNMOUNTED: Micros = 7 * 86_400 * SECOND;
/// Of trails lost for more than a minute, only this many are kept.
const MAX_LOST: usize = 20_000;

/// A source's stored keys and values.
pub type State = [(Vec<u8>, Vec<u8>)];

pub struct Tracker {
    pub disk: Arc<dyn Disk>,
    pub trails: Trails,
    pub notices: Notices,
    pub max_open: usize,
    /// Trails that the scans found to need reading.
    pub woken: Vec<TrailId>,
    /// A file could not be judged yet, so another scan should come soon.
    pub undecided: bool,
    rules: Rules,
    rules_saved: bool,
    /// The source has never run before.
    first_start: bool,
    /// Until it ends, what has happened to the files happened while nothing had them open.
    first_scan: bool,
    /// If the last run skipped zstd and bzip2 files, the latest time at which it is known to have run.
    only_gzip_until: Option<Micros>,
    by_path: HashMap<PathBuf, TrailId>,
    parked: HashMap<PathBuf, Parked>,
}

impl Tracker {
    pub fn new(disk: Arc<dyn Disk>, rules: Rules, max_open: usize, state: &State) -> Result<Self> {
        let mut trails = Trails::default();
        for (id, value) in state.iter().filter_map(|(key, value)| Some((trail_id(key)?, value))) {
            let saved = Checkpoint::decode(value)?;
            trails.restore(id, Trail { touched: saved.has_unread(), saved, ..Trail::default() });
        }
        let stored = state.iter().find(|(key, _)| key == RULES_KEY);
        let last_run = trails.iter().map(|(_, trail)| trail.saved.modified.max(trail.saved.found)).max();
        Ok(Self {
            disk,
            trails,
            notices: Notices::default(),
            max_open,
            woken: Vec::new(),
            undecided: false,
            rules_saved: stored.is_some_and(|(_, stored)| *stored == rules.encode()),
            rules,
            first_start: stored.is_none(),
            first_scan: true,
            only_gzip_until: last_run.filter(|_| stored.is_some_and(|(_, stored)| Rules::knew_only_gzip(stored))),
            by_path: HashMap::default(),
            parked: HashMap::default(),
        })
    }

    /// None if the state is not that of a source of files that has run.
    pub fn stored_rules(state: &State) -> Result<Option<Rules>> {
        state.iter().find(|(key, _)| key == RULES_KEY).map(|(_, value)| Rules::decode(value)).transpose()
    }

    pub fn rules(&self) -> &Rules {
        &self.rules
    }

    pub fn set_rules(&mut self, rules: Rules) {
        self.rules_saved &= rules.encode() == self.rules.encode();
        self.rules = rules;
        self.parked.clear();
        for id in self.trails.ids_where(|trail| trail.refused) {
            self.trails[id].refused = false;
        }
    }

    pub fn updates(&self) -> Vec<StateUpdate> {
        let rules =
            (!self.rules_saved).then(|| StateUpdate { key: RULES_KEY.into(), value: Some(self.rules.encode()) });
        self.trails.updates().chain(rules).collect()
    }

    pub fn mark_saved(&mut self) {
        self.rules_saved = true;
        self.trails.mark_saved();
    }

    pub fn trail_at(&self, path: &Path) -> Option<TrailId> {
        self.by_path.get(path).copied().filter(|&id| self.trails.get(id).is_some_and(|trail| !trail.is_lost()))
    }

    /// Notes that the file at `path` may have changed. True if only a scan can tell what that means.
    pub fn touch(&mut self, path: &Path) -> bool {
        let unparked = self.parked.get_mut(path).is_some_and(Parked::touch);
        let Some(id) = self.trail_at(path) else { return unparked };
        self.trails[id].touched = true;
        self.woken.push(id);
        self.trails[id].is_blank()
    }

    /// A `thorough` scan looks at every file. Otherwise one that is in its place and wasn't touched is left alone.
    pub fn scan(&mut self, now: Now, thorough: bool) -> Listing {
        let mut listing = self.list(&[]);
        let hideouts = if self.first_scan { self.hideouts(&listing) } else { Vec::new() };
        if !hideouts.is_empty() {
            listing = self.list(&hideouts);
        }
        // A file that has gone since the listing may have left a copy that isn't in it either.
        if self.locate(&listing, now, thorough) {
            listing = self.list(&[]);
            self.locate(&listing, now, false);
        }
        self.undecided = false;
        self.index_paths();
        let mut candidates = self.candidates(&listing, thorough);
        self.inherit(&mut candidates, &listing, now);
        self.adopt(candidates, &listing, now);
        self.index_paths();
        self.mourn(&listing, now);
        (self.first_start, self.first_scan) = (false, false);
        listing
    }

    fn list(&mut self, more_folders: &[PathBuf]) -> Listing {
        let followed = self.trails.iter().filter(|(_, trail)| !trail.is_lost());
        let folders = followed.filter_map(|(_, trail)| trail.saved.path.parent());
        let folders = folders.chain(more_folders.iter().map(PathBuf::as_path));
        self.rules.selection.list(&*self.disk, folders, &mut self.notices)
    }

    /// Whether a file has come, gone or been renamed beside `path` since the listing.
    fn is_stale(&self, listing: &Listing, path: &Path) -> bool {
        let folder = path.parent().unwrap_or(path);
        let is_listed = |child: &Child| {
            listing.files.get(&folder.join(&child.name)).is_some_and(|entry| entry.inode == child.inode)
        };
        self.disk.list(folder).is_ok_and(|children| {
            listing.folders.get(folder).is_some_and(|&count| count > children.len())
                || children.iter().any(|child| child.kind == Kind::File && !is_listed(child))
        })
    }

    fn index_paths(&mut self) {
        let placed = |trail: &Trail| !trail.is_lost() && !trail.held;
        let trails = &self.trails;
        self.by_path.retain(|path, id| {
            trails.get(*id).is_some_and(|trail| placed(trail) && trail.saved.path.as_os_str() == path.as_os_str())
        });
        if self.by_path.len() < trails.iter().filter(|(_, trail)| placed(trail)).count() {
            for (id, trail) in trails.iter().filter(|(_, trail)| placed(trail)) {
                if !self.by_path.contains_key(&trail.saved.path) {
                    self.by_path.insert(trail.saved.path.clone(), id);
                }
            }
        }
    }

    /// Checks a trail's file, and acts on an overwrite. None if it can't be read just now.
    pub fn check(&mut self, id: TrailId, now: Now) -> Option<Health> {
        let trail = &mut self.trails[id];
        let health = trail.check(&*self.disk).inspect_err(|error| self.notices.failed(&trail.saved.path, error)).ok();
        trail.touched = health != Some(Health::Intact);
        if health == Some(Health::Overwritten) {
            if self.first_scan && self.fall_back(id) {
                return self.check(id, now);
            }
            self.lose(id, true, now);
        }
        health
    }

    /// Goes back to what a crash of the host has left of a trail's file. False if that is not what happened.
    fn fall_back(&mut self, id: TrailId) -> bool {
        let trail = &mut self.trails[id];
        if trail.saved.modified >= self.disk.booted() || !trail.fall_back(&*self.disk).unwrap_or(false) {
            return false;
        }
        let message = format!("it lost its end when the host went down; reading on from offset {}", trail.saved.offset);
        self.notices.tell(Trouble::Flawed, &trail.saved.path, message);
        self.trails.changed(id);
        true
    }

    pub fn lose(&mut self, id: TrailId, overwritten: bool, now: Now) {
        // The clock may have been read before the truncation, and the file's time comes after it.
        let truncated = overwritten.then(|| self.disk.stat(&self.trails[id].saved.path).ok()).flatten();
        let noticed = truncated.map_or(now.wall, |stat| stat.modified.clamp(now.wall, now.wall + SECOND));
        self.trails[id].lose(overwritten, noticed);
        self.trails.changed(id);
        self.undecided = true;
    }

    /// Deals with the trails that no file has taken on: their last bytes, the gap, and in the end their state.
    fn mourn(&mut self, listing: &Listing, now: Now) {
        let lost = self.trails.ids_where(Trail::is_lost);
        let mut surplus = lost.len().saturating_sub(MAX_LOST);
        // In the middle of a rotation, the heir can be missing from the listing.
        let mut with_last_bytes = lost.iter().map(|&id| &self.trails[id]).filter(|trail| trail.cursor.is_some());
        let heir_may_come = with_last_bytes.any(|trail| self.undecided || self.is_stale(listing, &trail.saved.path));
        let patience = if self.undecided { HEIR_PATIENCE } else { SECOND };
        for id in lost {
            let Trail { saved, cursor, touched, unwanted, .. } = &mut self.trails[id];
            let Some(loss) = &mut saved.loss else { continue };
            let age = now.wall - loss.noticed;
            let mounted =
                saved.path.parent().and_then(|folder| listing.folders.get(folder)).is_some_and(|&count| count > 0);
            cursor.take_if(|_| *unwanted);
            if cursor.is_some() {
                *touched = !heir_may_come || age >= HEIR_PATIENCE;
                self.woken.push(id);
                self.undecided = true;
            } else if !loss.reported && (-SECOND..patience).contains(&age) {
                self.undecided = true;
            } else if !loss.reported {
                loss.reported = true;
                if saved.has_unread() {
                    let message =
                        format!("gone before it was read from offset {}; it held {} bytes", saved.offset, saved.size);
                    self.notices.tell(Trouble::Gap, &saved.path, message);
                }
                self.trails.changed(id);
            } else if age > if mounted { REMEMBER } else { REMEMBER_UNMOUNTED } || (surplus > 0 && age > 60 * SECOND) {
                surplus = surplus.saturating_sub(1);
                self.trails.remove(id);
            }
        }
    }
}
