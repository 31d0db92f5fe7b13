//! All the trails of a source: which are open, and which have changed since they were stored.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Index, IndexMut};

use shipq_storage::StateUpdate;

use super::checkpoint::{TrailId, trail_key};
use super::trail::Trail;
use crate::source::file::HashMap;

#[derive(Default)]
pub struct Trails {
    all: BTreeMap<TrailId, Box<Trail>>,
    next_id: TrailId,
    unsaved: BTreeSet<TrailId>,
    /// Those that may be open, with a number that is higher the later they were used.
    open: HashMap<TrailId, u64>,
    uses: u64,
}

impl Trails {
    pub fn restore(&mut self, id: TrailId, trail: Trail) {
        self.next_id = self.next_id.max(id + 1);
        self.all.insert(id, Box::new(trail));
    }

    pub fn add(&mut self, trail: Trail) -> TrailId {
        let id = self.next_id;
        self.restore(id, trail);
        self.changed(id);
        id
    }

    pub fn remove(&mut self, id: TrailId) -> Option<Box<Trail>> {
        self.changed(id);
        self.open.remove(&id);
        self.all.remove(&id)
    }

    pub fn get(&self, id: TrailId) -> Option<&Trail> {
        self.all.get(&id).map(|trail| &**trail)
    }

    pub fn iter(&self) -> impl Iterator<Item = (TrailId, &Trail)> {
        self.all.iter().map(|(&id, trail)| (id, &**trail))
    }

    pub fn ids_where(&self, wanted: impl Fn(&Trail) -> bool) -> Vec<TrailId> {
        self.iter().filter(|(_, trail)| wanted(trail)).map(|(id, _)| id).collect()
    }

    pub fn open(&self) -> impl Iterator<Item = (TrailId, &Trail)> {
        self.open.keys().map(|&id| (id, &self[id])).filter(|(_, trail)| trail.content.is_some())
    }

    /// Has the checkpoint stored with the next append.
    pub fn changed(&mut self, id: TrailId) {
        self.unsaved.insert(id);
    }

    pub fn updates(&self) -> impl Iterator<Item = StateUpdate> {
        let update = |&id| StateUpdate { key: trail_key(id), value: self.get(id).map(|trail| trail.saved.encode()) };
        self.unsaved.iter().map(update)
    }

    pub fn mark_saved(&mut self) {
        self.unsaved.clear();
    }

    /// Notes that a trail's file was opened or read, and closes others so that at most `limit` stay open.
    ///
    /// Files with nothing unread go first. One that could not be opened again stays, as does one that is half decoded.
    pub fn used(&mut self, id: TrailId, limit: usize) {
        self.uses += 1;
        if self[id].content.is_none() {
            self.open.remove(&id);
            return;
        }
        self.open.insert(id, self.uses);
        while self.open.len() > limit {
            let rank = |(&id, &used): (&TrailId, &u64)| {
                let trail = &self[id];
                let pinned =
                    trail.content.is_some() && (trail.held || (trail.saved.compressed && trail.cursor.is_some()));
                (!pinned).then_some((trail.content.is_some(), trail.saved.has_unread(), used, id))
            };
            let Some((.., id)) = self.open.iter().filter_map(rank).min() else { break };
            self.open.remove(&id);
            self[id].content = None;
        }
    }
}

impl Index<TrailId> for Trails {
    type Output = Trail;

    fn index(&self, id: TrailId) -> &Trail {
        &self.all[&id]
    }
}

impl IndexMut<TrailId> for Trails {
    fn index_mut(&mut self, id: TrailId) -> &mut Trail {
        self.all.get_mut(&id).expect("a trail that exists")
    }
}
