//! What `qctl files` and `qctl seek` do, from a source's stored state and the file system alone.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context as _, Result, ensure};
use serde::Serialize;
use shipq_storage::StateUpdate;

use super::disk::{Disk, Now};
use super::frame::Resume;
use super::linux;
use super::schedule::rank;
use super::track::{Health, Order, Rules, State, Tracker, Trail, TrailId};
use crate::config::Config;
use crate::source::Kind;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum FileState {
    /// All of it is in the queue and nobody is writing it: it is safe to delete.
    Done,
    /// Partly read, or still being written.
    Reading,
    /// None of it has been read.
    Unread,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct FileStatus {
    pub path: PathBuf,
    pub state: FileState,
    /// Of a compressed file, this counts decompressed bytes.
    pub offset: u64,
    pub size: u64,
}

#[derive(Debug, Default)]
pub struct SeekPlan {
    pub updates: Vec<StateUpdate>,
    pub skipped_bytes: u64,
    pub repeated_bytes: u64,
}

/// A source's files as it would find them if it started now.
pub struct Survey {
    tracker: Tracker,
    unfollowed: Vec<(PathBuf, u64)>,
    now: Now,
}

impl Survey {
    /// Uses the rules in `config`, or else those stored in `state`. None if it is not a source of files.
    pub fn take(state: &State, config: Option<&Config>, task: &str, source: &str) -> Result<Option<Self>> {
        let configured = config.and_then(|config| match &config.tasks.get(task)?.sources.get(source)?.1 {
            Kind::File(file) => Some(file.0.rules(&config.own_folders())),
            _ => None,
        });
        let Some(rules) = configured.or(Tracker::stored_rules(state)?) else { return Ok(None) };
        Self::on(linux::disk_for(&rules), rules, state, Now::read()).map(Some)
    }

    pub(super) fn on(disk: Arc<dyn Disk>, rules: Rules, state: &State, now: Now) -> Result<Self> {
        let mut tracker = Tracker::new(disk, rules, 16, state)?;
        let listing = tracker.scan(now, true);
        let unfollowed = tracker.unfollowed(&listing).map(|(path, size)| (path.to_owned(), size)).collect();
        Ok(Self { tracker, unfollowed, now })
    }

    /// In the order of reading if there is one, and otherwise by path.
    pub fn files(&self) -> Vec<FileStatus> {
        let status = |id: TrailId| {
            let trail = &self.tracker.trails[id];
            let saved = &trail.saved;
            FileStatus { path: saved.path.clone(), state: self.state(trail), offset: saved.offset, size: saved.size }
        };
        let unread = |(path, size): &(PathBuf, u64)| FileStatus {
            path: path.clone(),
            state: FileState::Unread,
            offset: 0,
            size: *size,
        };
        let mut files: Vec<_> =
            self.followed().into_iter().map(status).chain(self.unfollowed.iter().map(unread)).collect();
        if self.tracker.rules().policy.order == Order::Parallel {
            files.sort_by(|a, b| a.path.cmp(&b.path));
        }
        files
    }

    fn followed(&self) -> Vec<TrailId> {
        let trails = &self.tracker.trails;
        let mut ids =
            trails.ids_where(|trail| !trail.is_lost() && !trail.held && !trail.unwanted && !trail.saved.bystander);
        ids.sort_by_cached_key(|&id| rank(&trails[id], self.tracker.rules()));
        ids
    }

    fn state(&self, trail: &Trail) -> FileState {
        let saved = &trail.saved;
        let is_empty = saved.size == 0 || trail.is_blank();
        if saved.offset == 0 && (is_empty || saved.has_unread()) {
            return FileState::Unread;
        }
        // Asked before the size, so that a writer's last bytes are not missed.
        let is_at_rest = self.tracker.disk.open(&saved.path).is_ok_and(|file| {
            file.has_writer() != Some(true)
                && file.stat().is_ok_and(|stat| stat.id == saved.file && !trail.differs_from(stat))
        });
        let is_live = self.tracker.rules().selection.is_live_file(&saved.path);
        if is_at_rest && !saved.has_unread() && !is_live && !saved.damaged {
            FileState::Done
        } else {
            FileState::Reading
        }
    }

    pub fn follows(&self, path: &Path) -> bool {
        self.find(path).is_some()
    }

    fn find(&self, path: &Path) -> Option<TrailId> {
        let file = self.tracker.disk.stat(path).ok()?.id;
        self.followed().into_iter().find(|&id| self.tracker.trails[id].saved.file == file)
    }

    /// The changes to the stored state that make the source start at `offset` of the file at `path`.
    ///
    /// In an ordered source, the files before it count as read and those after it as unread.
    pub fn seek(mut self, path: &Path, offset: u64) -> Result<SeekPlan> {
        let target = self.find(path).with_context(|| format!("the source doesn't read {}", path.display()))?;
        let policy = self.tracker.rules().policy;
        ensure!(offset == 0 || !policy.whole_files, "a source of whole files can only seek to offset 0");
        let affected = if policy.order == Order::Name { self.followed() } else { vec![target] };
        let (mut plan, mut is_earlier) = (SeekPlan::default(), true);
        for id in affected {
            is_earlier &= id != target;
            let before = self.tracker.trails[id].saved.offset;
            if is_earlier || (id == target && offset > 0) {
                self.skip_to_end(id)?;
            }
            let saved = &mut self.tracker.trails[id].saved;
            if !is_earlier {
                let offset = if id == target { offset } else { 0 };
                ensure!(offset <= saved.offset, "{} holds only {} bytes", path.display(), saved.offset);
                (saved.offset, saved.drained_at) = (offset, None);
                saved.resume = if offset == 0 { Resume::RecordStart } else { Resume::Skip };
            }
            plan.skipped_bytes += saved.offset.saturating_sub(before);
            plan.repeated_bytes += before.saturating_sub(saved.offset);
            self.tracker.trails.changed(id);
        }
        Ok(SeekPlan { updates: self.tracker.updates(), ..plan })
    }

    fn skip_to_end(&mut self, id: TrailId) -> Result<()> {
        let is_intact = self.tracker.check(id, self.now) == Some(Health::Intact);
        let trail = &mut self.tracker.trails[id];
        ensure!(is_intact, "{} can't be read, or has just been rotated", trail.saved.path.display());
        trail.skip_to_end().with_context(|| format!("cannot read {}", trail.saved.path.display()))?;
        trail.content = None;
        Ok(())
    }
}
