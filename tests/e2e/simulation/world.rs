//! One run: lives of the process, each ended by a crash, and a last one in which everything is mended and drained.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result, anyhow, ensure};
use fastrand::Rng;
use parking_lot::Mutex;
use shipq::deliver::Now;
use shipq_storage::fs::fake::{FakeFileSystem, Fault, Sabotage, SyncSite};
use shipq_storage::{Error, FileSystem};

use super::daemon::{Daemon, QUEUE_DIR};
use super::destinations::{STAGING, Servers};
use super::oracle::Oracle;
use super::scenario::{FILES, Name, Scenario, TICK};

const LIVES: usize = 20;

#[derive(Debug, Default, PartialEq)]
pub struct Summary {
    pub counts: BTreeMap<&'static str, u64>,
    pub sync_sites: BTreeSet<SyncSite>,
}

impl Summary {
    pub fn count(&self, kind: &str) -> u64 {
        self.counts.get(kind).copied().unwrap_or(0)
    }

    pub fn add(&mut self, other: Self) {
        other.counts.into_iter().for_each(|(kind, count)| self.bump(kind, count));
    }

    fn bump(&mut self, kind: &'static str, by: u64) {
        *self.counts.entry(kind).or_default() += by;
    }
}

pub struct World {
    pub rng: Rng,
    pub fs: FakeFileSystem,
    pub servers: Arc<Mutex<Servers>>,
    pub scenario: Scenario,
    pub oracle: Oracle,
    instant: Instant,
    old_database: Option<Vec<u8>>,
    /// The queue has been opened since the last power cut, so its mark and its copy of the cursors are up to date.
    has_current_mark: bool,
    /// The database has been tampered with since the queue was last opened.
    awaits_rebuild: bool,
    summary: Summary,
    verbose: bool,
}

impl World {
    pub fn new(seed: u64, verbose: bool) -> Self {
        // The back-off's jitter.
        fastrand::seed(seed);
        let mut rng = Rng::with_seed(seed);
        let (scenario, fs) = (Scenario::draw(seed, &mut rng), FakeFileSystem::new(rng.u64(..)));
        fs.create_dir(Path::new(STAGING)).and_then(|()| fs.sync_dir(Path::new("/"))).unwrap();
        let servers = Arc::new(Mutex::new(Servers::new(rng.u64(..), &scenario)));
        let (oracle, summary, instant) = (Oracle::default(), Summary::default(), Instant::now());
        Self {
            rng,
            fs,
            servers,
            scenario,
            oracle,
            instant,
            old_database: None,
            has_current_mark: false,
            awaits_rebuild: false,
            summary,
            verbose,
        }
    }

    pub fn sabotaged(self, site: SyncSite, how: Sabotage) -> Self {
        self.fs.sabotage(site, how);
        self
    }

    pub fn now(&self) -> Now {
        Now { wall_us: self.fs.now_us(), instant: self.instant }
    }

    pub fn trace(&self, what: std::fmt::Arguments<'_>) {
        if self.verbose {
            println!("[step {}] {what}", self.fs.steps());
        }
    }

    pub fn note(&mut self, kind: &'static str) {
        self.trace(format_args!("{kind}"));
        self.summary.bump(kind, 1);
    }

    pub fn run(mut self) -> Result<Summary> {
        self.trace(format_args!("{:?}", self.scenario));
        for _ in 0..LIVES {
            self.live()?;
            self.come_back()?;
        }
        let outcome = self.drain()?;
        self.oracle.check(&self.scenario, &outcome)?;

        let events = std::mem::take(&mut self.servers.lock().events);
        events.into_iter().for_each(|kind| self.summary.bump(kind, 1));
        self.summary.bump("record", outcome.queued);
        self.summary.bump("io step", self.fs.steps());
        self.summary.bump("gap", outcome.states.values().map(|state| state.gaps).sum());
        self.summary.bump("shipped letter", outcome.rows.get(&Name::Failed).map_or(0, |rows| rows.len() as u64));
        self.summary.sync_sites = self.fs.sync_sites();
        Ok(self.summary)
    }

    /// Runs the process until it crashes.
    fn live(&mut self) -> Result<()> {
        let lifetime = [60, 200, 400, 900][self.rng.usize(..4)];
        self.fs.plan(self.rng.u64(..lifetime), Fault::Crash);
        let Some(mut daemon) = self.start()? else {
            self.note("crash in recovery");
            return Ok(());
        };
        for _ in 0..300 {
            if self.fs.has_crashed() {
                break;
            }
            self.act(&mut daemon)?;
            self.check_now(&daemon)?;
        }
        self.fs.crash();
        Ok(())
    }

    /// `None` if it crashed, or met a fault, before it was up.
    pub fn start(&mut self) -> Result<Option<Daemon>> {
        match Daemon::start(self) {
            Ok(daemon) => {
                self.trace(format_args!("started: {:?} {:?}", daemon.queue.stats(), daemon.queue.recovery()));
                self.has_current_mark = !self.fs.has_crashed();
                self.awaits_rebuild = false;
                self.check_now(&daemon)?;
                Ok(Some(daemon))
            }
            Err(error @ Error::Io { .. }) if self.fs.has_crashed() || error.is_disk_full() => Ok(None),
            Err(error) => Err(error).context("it does not start"),
        }
    }

    pub fn check_now(&self, daemon: &Daemon) -> Result<()> {
        let rebuilt = daemon.queue.recovery().into_iter().find(|note| !note.contains("never committed"));
        ensure!(self.scenario.loses_database || rebuilt.is_none(), "a crash alone should never need this: {rebuilt:?}");
        self.servers.lock().violation.take().map_or(Ok(()), |violation| Err(anyhow!(violation)))
    }

    fn act(&mut self, daemon: &mut Daemon) -> Result<()> {
        match self.rng.u8(..100) {
            0..14 => {
                let file = self.rng.usize(..FILES.len());
                daemon.read_file(self, file)?;
            }
            14..20 => daemon.receive(self),
            20..32 => daemon.commit(self),
            32..78 => {
                let name = self.any_destination();
                daemon.deliver(self, name);
            }
            78..86 => self.tick(),
            86..94 => drop(self.operate(daemon)),
            _ => self.make_trouble(),
        }
        Ok(())
    }

    pub fn tick(&mut self) {
        self.instant += TICK;
        self.fs.advance_clock(TICK.as_micros() as i64);
        if self.rng.bool() {
            self.servers.lock().settle_uploads();
        }
    }

    fn make_trouble(&mut self) {
        match self.rng.u8(..4) {
            0 | 1 if self.scenario.io_faults => {
                self.note("io fault");
                // A second soon after often lands in the recovery from the first.
                for within in [20, 60].into_iter().take(self.rng.usize(1..=2)) {
                    self.fs.plan(self.rng.u64(..within), if self.rng.bool() { Fault::Io } else { Fault::NoSpace });
                }
            }
            2 if self.scenario.disk_fills => {
                let capacity = self.rng.bool().then(|| self.fs.used_bytes() + self.rng.u64(..1000));
                self.note(if capacity.is_some() { "disk full" } else { "disk freed" });
                self.fs.set_capacity(capacity);
            }
            3 if self.scenario.servers_fail => {
                let name = self.any_destination();
                self.servers.lock().down = self.rng.bool().then_some(name);
            }
            _ => {}
        }
    }

    /// Restarts the machine or just the process, and perhaps tampers with the database meanwhile.
    fn come_back(&mut self) -> Result<()> {
        let is_power_cut = self.rng.u8(..3) > 0 && (self.scenario.may_repeat || !self.awaits_rebuild);
        self.note(if is_power_cut { "power cut" } else { "kill" });
        if is_power_cut {
            self.fs.lose_power(None)
        } else {
            self.fs.restart()
        }
        self.has_current_mark &= !is_power_cut;
        if !self.scenario.loses_database || !(self.has_current_mark || self.scenario.may_repeat) {
            return Ok(());
        }
        let path = Path::new(QUEUE_DIR).join("state.redb");
        let Some(database) = self.fs.contents(&path) else { return Ok(()) };
        let replacement = match self.rng.u8(..6) {
            0 | 1 => None,
            // After a power cut the mark may be gone, and a copy that is one commit old then looks current.
            2 if self.old_database.is_some() && self.has_current_mark => self.old_database.clone(),
            3 => {
                self.old_database = Some(database);
                return Ok(());
            }
            _ => return Ok(()),
        };
        self.awaits_rebuild = true;
        self.note(if replacement.is_some() { "database stale" } else { "database lost" });
        Ok(self.fs.set_contents(&path, replacement.as_deref())?)
    }
}
