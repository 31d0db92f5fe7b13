//! Whose turn it is.
//!
//! Trails that must keep their order share a lane, and only a lane's first trail is read. Lanes with little to read
//! go first, so that no backlog delays a quiet file.

use std::collections::{BTreeSet, VecDeque};
use std::path::{Path, PathBuf};

use super::disk::Micros;
use super::identity::{natural_key, plain_name};
use super::track::{Order, Rules, Trail, TrailId, Trails};
use crate::source::file::{HashMap, HashSet};

const LITTLE_BYTES: u64 = 256 << 10;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Class {
    Quick,
    Backlog,
    /// Read one at a time, since each needs a decoder and can't be closed half way.
    Compressed,
}

#[derive(Default)]
struct Lane {
    /// The first is at the end.
    trails: Vec<TrailId>,
    sorted: bool,
}

/// The first trail of a lane. It must be handed back to [`Schedule::finish`].
pub struct Pick {
    lane: PathBuf,
    pub trail: TrailId,
    /// The lane has more trails.
    pub has_followers: bool,
}

#[derive(Default)]
pub struct Schedule {
    lanes: HashMap<PathBuf, Lane>,
    queued: HashSet<TrailId>,
    classes: [VecDeque<PathBuf>; 3],
    alarms: BTreeSet<(Micros, TrailId)>,
    alarm_of: HashMap<TrailId, Micros>,
}

impl Schedule {
    pub fn wake(&mut self, id: TrailId, trail: &Trail, rules: &Rules) {
        if !self.queued.insert(id) {
            return;
        }
        self.set_alarm(id, None);
        let one_lane = rules.policy.order == Order::Name || rules.policy.whole_files;
        let name = if one_lane { PathBuf::new() } else { trail.saved.family.clone() };
        let lane = self.lanes.entry(name).or_insert_with_key(|name| {
            let class = if trail.unread_bytes() <= LITTLE_BYTES { Class::Quick } else { Class::Backlog };
            self.classes[class as usize].push_back(name.clone());
            Lane::default()
        });
        lane.trails.push(id);
        lane.sorted = false;
    }

    /// Paths have changed, and with them perhaps the order.
    pub fn reorder(&mut self) {
        self.lanes.values_mut().for_each(|lane| lane.sorted = false);
    }

    pub fn pick(&mut self, class: Class, trails: &Trails, rules: &Rules) -> Option<Pick> {
        loop {
            let name = self.classes[class as usize].pop_front()?;
            let lane = self.lanes.get_mut(&name)?;
            if !std::mem::replace(&mut lane.sorted, true) && lane.trails.len() > 1 {
                lane.trails
                    .sort_by_cached_key(|&id| std::cmp::Reverse((trails.get(id).map(|trail| rank(trail, rules)), id)));
            }
            let &first = lane.trails.last()?;
            if class == Class::Compressed || !trails.get(first).is_some_and(|trail| trail.saved.compressed) {
                return Some(Pick { lane: name, trail: first, has_followers: lane.trails.len() > 1 });
            }
            self.classes[Class::Compressed as usize].push_back(name);
        }
    }

    pub fn finish(&mut self, pick: Pick, has_more: bool, compressed: bool) {
        let Some(lane) = self.lanes.get_mut(&pick.lane) else { return };
        if !has_more {
            lane.trails.pop();
            self.queued.remove(&pick.trail);
        }
        if lane.trails.is_empty() {
            self.lanes.remove(&pick.lane);
        } else if has_more && compressed {
            self.classes[Class::Compressed as usize].push_front(pick.lane);
        } else {
            self.classes[Class::Backlog as usize].push_back(pick.lane);
        }
    }

    pub fn has_turns_for(&self, family: &Path) -> bool {
        self.lanes.contains_key(family) || self.lanes.contains_key(Path::new(""))
    }

    pub fn is_idle(&self) -> bool {
        self.lanes.is_empty()
    }

    pub fn set_alarm(&mut self, id: TrailId, at: Option<Micros>) {
        if let Some(earlier) = self.alarm_of.remove(&id) {
            self.alarms.remove(&(earlier, id));
        }
        if let Some(at) = at {
            self.alarm_of.insert(id, at);
            self.alarms.insert((at, id));
        }
    }

    pub fn next_alarm(&self) -> Option<Micros> {
        self.alarms.first().map(|alarm| alarm.0)
    }

    /// Removes and returns the alarms up to a time.
    pub fn ring(&mut self, until: Micros) -> Vec<TrailId> {
        let due: Vec<_> = self.alarms.range(..=(until, TrailId::MAX)).map(|alarm| alarm.1).collect();
        due.iter().for_each(|&id| self.set_alarm(id, None));
        due
    }

    /// The trails that wait for a turn or an alarm. No other has anything unread.
    pub fn pending(&self) -> impl Iterator<Item = TrailId> {
        self.queued.iter().chain(self.alarm_of.keys()).copied()
    }
}

/// Lower goes first.
pub fn rank(trail: &Trail, rules: &Rules) -> impl Ord + use<> {
    let saved = &trail.saved;
    let half_sent = rules.policy.whole_files && saved.offset > 0 && saved.offset < saved.size;
    let is_current = !trail.rotated && !trail.held && !trail.is_lost();
    let by_name = (rules.policy.order == Order::Name).then(|| {
        // Numbers count back in time, as in `app.log.2` and `app.log.1`, so such generations go by age.
        let is_numbered = plain_name(&saved.path).extension().is_some_and(|extension| extension.len() <= 3)
            && plain_name(&saved.path).with_extension("") == saved.family;
        let name = if is_numbered { &saved.family } else { &saved.path };
        (rules.selection.is_live_file(name), natural_key(&saved.family), *name == saved.family, natural_key(name))
    });
    (!half_sent, by_name, is_current, saved.modified)
}
