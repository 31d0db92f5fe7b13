//! Hearing of changes in folders through inotify.

use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::time::Duration;

use inotify::{EventMask, Inotify, WatchDescriptor, WatchMask};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use super::linux::is_local;
use super::select::Listing;
use crate::source::file::{HashMap, HashSet};

const CONTENT: WatchMask = WatchMask::MODIFY.union(WatchMask::CLOSE_WRITE);
const NAMES: WatchMask = WatchMask::CREATE.union(WatchMask::DELETE).union(WatchMask::MOVE).union(WatchMask::ATTRIB);
const FOLDER: WatchMask = WatchMask::DELETE_SELF.union(WatchMask::MOVE_SELF).union(WatchMask::ONLYDIR);
/// So that a flood of events can't keep the source from reading.
const MAX_READS: usize = 16;

#[derive(Default)]
pub struct Changes {
    pub touched: Vec<PathBuf>,
    /// Files have come, gone or been renamed.
    pub names: bool,
    /// Events were dropped.
    pub unknown: bool,
}

pub struct Watcher {
    inotify: Option<Inotify>,
    /// With None, only polling shows a folder's changes. Links can give one watch several paths.
    folders: HashMap<PathBuf, Option<WatchDescriptor>>,
    paths: HashMap<WatchDescriptor, Vec<PathBuf>>,
    polls: bool,
    buffer: Vec<u8>,
}

impl Watcher {
    pub fn new() -> Self {
        let inotify =
            Inotify::init().inspect_err(|error| tracing::info!("polling only: inotify is not available: {error}")).ok();
        let (folders, paths) = Default::default();
        Self { inotify, folders, paths, polls: true, buffer: vec![0; 32 << 10] }
    }

    /// Waits for `pause`, and then until there are changes. None if none can be announced.
    pub async fn changed_after(&self, pause: Duration) -> Option<()> {
        tokio::time::sleep(pause).await;
        has_events(self.inotify.as_ref()?).await
    }

    /// Whether changes to some folder go unannounced.
    pub fn polls(&self) -> bool {
        self.polls
    }

    /// Watches the folders of a listing. True if one is new, since it may have changed before the watch began.
    ///
    /// With `recheck`, notices a path that has come to lead to another folder.
    pub fn follow(&mut self, listing: &Listing, recheck: bool) -> bool {
        let Some(inotify) = &self.inotify else { return false };
        let before = self.folders.len();
        self.folders.retain(|folder, _| listing.folders.contains_key(folder));
        let (dropped, mut added) = (self.folders.len() < before, false);
        for folder in listing.folders.keys() {
            let known = self.folders.get(folder);
            if recheck || known.is_none() {
                let watch = watch(inotify, folder);
                if known != Some(&watch) {
                    added = true;
                    self.folders.insert(folder.clone(), watch);
                }
            }
        }
        if dropped || added {
            let old = std::mem::take(&mut self.paths);
            for (folder, watch) in self.folders.iter().filter_map(|(folder, watch)| Some((folder, watch.clone()?))) {
                self.paths.entry(watch).or_default().push(folder.clone());
            }
            // The kernel has already removed the watch of a deleted folder.
            old.into_keys()
                .filter(|watch| !self.paths.contains_key(watch))
                .for_each(|watch| _ = inotify.watches().remove(watch));
            self.polls = self.folders.values().any(Option::is_none);
        }
        added
    }

    /// What has happened since the last call. It doesn't wait.
    pub fn changes(&mut self) -> Changes {
        let mut changes = Changes::default();
        let Some(inotify) = &mut self.inotify else { return changes };
        for _ in 0..MAX_READS {
            let Ok(events) = inotify.read_events(&mut self.buffer) else { break };
            let mut seen = HashSet::default();
            for event in events {
                let folders = self.paths.get(&event.wd).map_or(&[][..], Vec::as_slice);
                let is_folder_gone =
                    !folders.is_empty() && event.name.is_none() && !event.mask.contains(EventMask::ATTRIB);
                changes.unknown |= is_folder_gone || event.mask.contains(EventMask::Q_OVERFLOW);
                changes.names |= event.mask.bits() & NAMES.bits() != 0;
                if let Some(name) = event.name.filter(|&name| seen.insert((event.wd.get_watch_descriptor_id(), name))) {
                    changes.touched.extend(folders.iter().map(|folder| folder.join(name)));
                }
            }
        }
        changes
    }
}

/// Waits until there are events to read.
pub async fn has_events(inotify: &Inotify) -> Option<()> {
    // Registered only while waiting, or every write to a file would wake the runtime.
    // SAFETY: the borrow keeps the descriptor open and the same for as long as it is registered.
    let descriptor = unsafe { AsyncFd::register_with_interest(inotify.as_fd(), Interest::READABLE) }.ok()?;
    descriptor.readable().await.ok().map(drop)
}

fn watch(inotify: &Inotify, folder: &Path) -> Option<WatchDescriptor> {
    rustix::fs::statfs(folder)
        .is_ok_and(is_local)
        .then(|| inotify.watches().add(folder, CONTENT | NAMES | FOLDER).ok())?
}
