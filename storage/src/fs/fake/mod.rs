//! A file system in memory that misbehaves on request, and the same way each time for a given seed.
//!
//! It can lose unsynced writes and directory entries, tear sectors, fill up, and fail or crash at any step. A step
//! is any call that a real system could fail.

mod calls;
mod disk;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::ops::Range;
use std::panic::Location;
use std::path::Path;
use std::sync::Arc;

pub use disk::Survival;
use disk::{Disk, FileNode, Node, NodeId};
use fastrand::Rng;
use parking_lot::{Mutex, MutexGuard};
use rustix::io::Errno;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    /// The process dies part-way through the step. Every call fails until `restart` or `lose_power`.
    Crash,
    /// EIO. A write may be partly done; a sync may lose what it should have written.
    Io,
    /// ENOSPC, with the same effects.
    NoSpace,
}

/// The place in the source that called a sync.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct SyncSite {
    pub file: &'static str,
    pub line: u32,
}

/// A bug planted in the caller, to show that a test would notice it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Sabotage {
    /// The sync does nothing.
    Skip,
    /// The sync changes places with the next one made from elsewhere.
    Delay,
}

#[derive(Debug, Clone)]
struct Machine {
    disk: Disk,
    rng: Rng,
    now_us: i64,
    capacity_bytes: Option<u64>,
    steps: u64,
    changes: u64,
    faults: BTreeMap<u64, Fault>,
    crashed: bool,
    /// The bytes of files that can't be read.
    /// With the time at which each heals.
    bad_blocks: Vec<(NodeId, Range<u64>, i64)>,
    /// Handles and locks of earlier processes are dead.
    process: u64,
    locks: BTreeSet<NodeId>,
    sync_sites: BTreeSet<SyncSite>,
    sabotage: Option<(SyncSite, Sabotage)>,
    delayed: Vec<NodeId>,
    /// Delayed syncs whose turn has come. They happen once another step has been survived.
    due: Vec<NodeId>,
}

/// Clones are handles to the same machine.
#[derive(Clone)]
pub struct FakeFileSystem(Arc<Mutex<Machine>>);

impl std::fmt::Debug for FakeFileSystem {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("FakeFileSystem")
    }
}

impl FakeFileSystem {
    pub fn new(seed: u64) -> Self {
        Self(Arc::new(Mutex::new(Machine {
            disk: Disk::new(),
            rng: Rng::with_seed(seed),
            now_us: 1_700_000_000_000_000,
            capacity_bytes: None,
            steps: 0,
            changes: 0,
            faults: BTreeMap::new(),
            crashed: false,
            bad_blocks: Vec::new(),
            process: 0,
            locks: BTreeSet::new(),
            sync_sites: BTreeSet::new(),
            sabotage: None,
            delayed: Vec::new(),
            due: Vec::new(),
        })))
    }

    /// Another machine with a copy of this one's files and cache, no process running, and its own random numbers.
    pub fn fork(&self, seed: u64) -> Self {
        let fork = Self(Arc::new(Mutex::new(Machine { rng: Rng::with_seed(seed), ..self.machine().clone() })));
        fork.restart();
        fork
    }

    pub fn steps(&self) -> u64 {
        self.machine().steps
    }

    /// The steps that wrote or synced something.
    pub fn changes(&self) -> u64 {
        self.machine().changes
    }

    /// Plans a fault for the step that follows `after` more.
    pub fn plan(&self, after: u64, fault: Fault) {
        let mut machine = self.machine();
        let step = machine.steps + after;
        machine.faults.insert(step, fault);
    }

    /// Makes every read that touches these bytes of a file fail.
    pub fn spoil(&self, path: &Path, bytes: Range<u64>) -> io::Result<()> {
        self.spoil_until(path, bytes, i64::MAX)
    }

    pub fn spoil_until(&self, path: &Path, bytes: Range<u64>, until_us: i64) -> io::Result<()> {
        let mut machine = self.machine();
        let id = machine.disk.find(path)?;
        machine.bad_blocks.push((id, bytes, until_us));
        Ok(())
    }

    /// Drops the planned faults that have not happened, and makes what was spoiled readable.
    pub fn heal(&self) {
        let mut machine = self.machine();
        machine.faults.clear();
        machine.bad_blocks.clear();
    }

    pub fn has_crashed(&self) -> bool {
        self.machine().crashed
    }

    /// Kills the process at once, so that its destructors can write nothing.
    pub fn crash(&self) {
        self.machine().crashed = true;
    }

    /// Starts a new process, as after SIGKILL: the cache is intact.
    pub fn restart(&self) {
        let mut machine = self.machine();
        machine.process += 1;
        machine.crashed = false;
        machine.locks.clear();
        machine.faults.clear();
    }

    /// Starts a new process after a power cut. With `None`, each file and directory has its own luck.
    pub fn lose_power(&self, survival: Option<Survival>) {
        self.restart();
        let Machine { disk, rng, delayed, due, .. } = &mut *self.machine();
        let luck = [Survival::Nothing, Survival::Nothing, Survival::Some, Survival::Some, Survival::Everything];
        disk.lose_power(|rng| survival.unwrap_or_else(|| luck[rng.usize(..luck.len())]), rng);
        delayed.clear();
        due.clear();
    }

    /// Files can grow only while all of them together fit.
    pub fn set_capacity(&self, bytes: Option<u64>) {
        self.machine().capacity_bytes = bytes;
    }

    pub fn used_bytes(&self) -> u64 {
        self.machine().disk.used_bytes()
    }

    pub fn advance_clock(&self, by_us: i64) {
        self.machine().now_us += by_us;
    }

    /// Every place that has synced so far.
    pub fn sync_sites(&self) -> BTreeSet<SyncSite> {
        self.machine().sync_sites.clone()
    }

    pub fn sabotage(&self, site: SyncSite, how: Sabotage) {
        self.machine().sabotage = Some((site, how));
    }

    /// Reads a file from outside the process: no step, no fault.
    pub fn contents(&self, path: &Path) -> Option<Vec<u8>> {
        let disk = &mut self.machine().disk;
        disk.find(path).and_then(|id| Ok(disk.file(id)?.cache.clone())).ok()
    }

    /// Lists a directory from outside the process.
    pub fn names(&self, dir: &Path) -> Vec<String> {
        let disk = &mut self.machine().disk;
        disk.find(dir).and_then(|id| Ok(disk.dir(id)?.cache.keys().cloned().collect())).unwrap_or_default()
    }

    /// Replaces, creates or deletes a file from outside the process, durably. Other unsynced names stay unsynced.
    pub fn set_contents(&self, path: &Path, bytes: Option<&[u8]>) -> io::Result<()> {
        let Machine { disk, rng, .. } = &mut *self.machine();
        let id = disk.find(path).or_else(|_| disk.create(path, Node::File(FileNode::default())))?;
        let file = disk.file(id)?;
        file.resize(0);
        file.write(0, bytes.unwrap_or_default());
        disk.flush(id, rng);
        let (dir, name) = disk.parent(path)?;
        dir.force(name, bytes.map(|_| id));
        Ok(())
    }

    fn machine(&self) -> MutexGuard<'_, Machine> {
        self.0.lock()
    }
}

impl Machine {
    /// Counts a step. `Ok(Some(_))` is a fault that the caller acts out and then returns.
    fn step(&mut self) -> io::Result<Option<io::Error>> {
        if self.crashed {
            return Err(io::Error::other("the process is dead"));
        }
        let fault = self.faults.remove(&self.steps);
        self.steps += 1;
        self.crashed = fault == Some(Fault::Crash);
        if !self.crashed {
            std::mem::take(&mut self.due).into_iter().for_each(|id| self.disk.flush(id, &mut self.rng));
        }
        Ok(fault.map(|fault| if fault == Fault::NoSpace { Errno::NOSPC } else { Errno::IO }.into()))
    }

    /// A step that either happens or fails with no effect.
    fn atomic_step(&mut self) -> io::Result<()> {
        self.step()?.map_or(Ok(()), Err)
    }

    fn change_step(&mut self) -> io::Result<()> {
        self.changes += 1;
        self.atomic_step()
    }

    fn sync(&mut self, id: NodeId, caller: &'static Location<'static>) -> io::Result<()> {
        let site = SyncSite { file: caller.file(), line: caller.line() };
        self.changes += 1;
        self.sync_sites.insert(site);
        if let Some(error) = self.step()? {
            if let (false, Ok(file)) = (self.crashed, self.disk.file(id)) {
                file.fail_sync(&mut self.rng);
            }
            return Err(error);
        }
        match self.sabotage.filter(|(sabotaged, _)| *sabotaged == site) {
            Some((_, Sabotage::Skip)) => {}
            Some((_, Sabotage::Delay)) => self.delayed.push(id),
            None => {
                self.disk.flush(id, &mut self.rng);
                self.due = std::mem::take(&mut self.delayed);
            }
        }
        Ok(())
    }

    fn available_bytes(&self) -> u64 {
        self.capacity_bytes.map_or(1 << 40, |capacity| capacity.saturating_sub(self.disk.used_bytes()))
    }
}
