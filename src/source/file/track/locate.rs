//! Finding each trail's file again, by its inode.

use std::cell::OnceCell;
use std::path::{Path, PathBuf};

use super::{Health, Tracker, Trail, TrailId};
use crate::source::file::disk::{Disk, Kind, Now, Stat};
use crate::source::file::identity::rotation_bases;
use crate::source::file::select::Listing;
use crate::source::file::{HashMap, HashSet};

type ByInode<'a> = HashMap<u64, Vec<&'a PathBuf>>;

impl Tracker {
    /// True if some trail's file has gone or been overwritten.
    pub(super) fn locate(&mut self, listing: &Listing, now: Now, thorough: bool) -> bool {
        let by_inode = OnceCell::new();
        let mut relisted = HashSet::default();
        let mut any_gone = false;
        for id in self.trails.ids_where(|trail| !trail.is_lost()) {
            let trail = &self.trails[id];
            let in_place =
                listing.files.get(&trail.saved.path).is_some_and(|entry| entry.inode == trail.saved.file.inode);
            if !in_place || thorough || trail.touched || trail.held {
                match find(&*self.disk, trail, listing, &by_inode) {
                    // Two trails can fit one file when the same inode has been on two devices.
                    Some((path, stat)) if relisted.insert(stat.id) => any_gone |= !self.found(id, path, stat, now),
                    _ => any_gone |= self.missing(id, now),
                }
            }
            self.place(id, listing);
        }
        any_gone
    }

    /// The folders, one below where they were, into which files have been moved, as logrotate's `olddir` does.
    pub(super) fn hideouts(&self, listing: &Listing) -> Vec<PathBuf> {
        let listed: HashSet<_> = listing.files.values().map(|entry| entry.inode).collect();
        let followed = self.trails.iter().filter(|(_, trail)| !trail.is_lost()).map(|(_, trail)| &trail.saved);
        let (inodes, homes): (HashSet<_>, HashSet<_>) = followed
            .filter(|saved| !listed.contains(&saved.file.inode))
            .filter_map(|saved| Some((saved.file.inode, saved.path.parent()?)))
            .unzip();
        let children = |folder: &Path| self.disk.list(folder).unwrap_or_default();
        let below = homes.into_iter().flat_map(|home| {
            children(home)
                .into_iter()
                .filter(|child| child.kind == Kind::Folder)
                .map(move |child| home.join(child.name))
        });
        below.filter(|folder| children(folder).iter().any(|child| inodes.contains(&child.inode))).collect()
    }

    /// False if the file has been overwritten, or has moved on again.
    fn found(&mut self, id: TrailId, path: &Path, stat: Stat, now: Now) -> bool {
        let trail = &mut self.trails[id];
        let moved = trail.saved.path != path || trail.saved.file != stat.id;
        trail.touched |= std::mem::take(&mut trail.held) || moved || trail.differs_from(stat);
        if moved {
            (trail.saved.path, trail.saved.file) = (path.to_owned(), stat.id);
            self.trails.changed(id);
        }
        if !self.trails[id].touched || self.trails[id].is_blank() {
            return true;
        }
        // Opening it now, even if reading has to wait, keeps it in reach whatever happens to its name.
        let health = self.check(id, now);
        self.trails.used(id, self.max_open);
        self.woken.extend(health.map(|_| id));
        health.is_none_or(|health| health == Health::Intact)
    }

    /// True the first time.
    fn missing(&mut self, id: TrailId, now: Now) -> bool {
        let trail = &mut self.trails[id];
        if trail.content.is_none() || trail.unwanted || trail.saved.bystander {
            self.lose(id, false, now);
            return true;
        }
        self.woken.push(id);
        !std::mem::replace(&mut trail.held, true)
    }

    /// Works out what a trail's path means for it.
    pub(super) fn place(&mut self, id: TrailId, listing: &Listing) {
        let trail = &mut self.trails[id];
        let saved = &mut trail.saved;
        let entry =
            listing.files.get(&saved.path).filter(|entry| entry.selected && !trail.held && saved.loss.is_none());
        let selected_as = entry.map(|entry| entry.link.as_ref().unwrap_or(&saved.path));
        let is_generation = || rotation_bases(&saved.path).contains(&saved.family);
        let renamed = selected_as.filter(|&name| *name != saved.name && !is_generation()).cloned();
        let at_home = selected_as.is_some_and(|name| *name == saved.name) && saved.path == saved.family;
        let was_unwanted = trail.unwanted;
        trail.unwanted = trail.refused || (entry.is_none() && !self.rules.selection.selects(&saved.name));
        trail.rotated = !at_home && renamed.is_none();
        // The config has come to select it.
        let enlisted = entry.is_some() && std::mem::take(&mut saved.bystander);
        if let Some(name) = &renamed {
            (saved.name, saved.family) = (name.clone(), saved.path.clone());
        }
        if enlisted || renamed.is_some() || (was_unwanted && !trail.unwanted) {
            self.trails.changed(id);
            self.woken.push(id);
        }
    }
}

fn find<'a>(
    disk: &dyn Disk,
    trail: &Trail,
    listing: &'a Listing,
    by_inode: &OnceCell<ByInode<'a>>,
) -> Option<(&'a Path, Stat)> {
    let saved = &trail.saved;
    let holds_it = |path: &'a PathBuf| {
        let stat = disk.stat(path).ok().filter(|stat| stat.id.is_like(saved.file))?;
        (stat.id == saved.file || trail.content.is_none()).then_some((path.as_path(), stat))
    };
    listing.files.get_key_value(&saved.path).and_then(|(path, _)| holds_it(path)).or_else(|| {
        let by_inode = by_inode.get_or_init(|| {
            let mut index = ByInode::default();
            listing.files.iter().for_each(|(path, entry)| index.entry(entry.inode).or_default().push(path));
            index
        });
        by_inode.get(&saved.file.inode)?.iter().copied().find_map(holds_it)
    })
}
