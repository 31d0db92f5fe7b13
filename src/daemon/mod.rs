//! The daemon: an open data folder, and the tasks that the config runs on it.
//!
//! `qctl` uses the same type with nothing running when no daemon is up, so each of its verbs is written once.

mod check;
mod exporter;
mod inspect;
mod names;
pub mod once;
mod owner;
pub mod serve;
mod signals;
mod slot;
mod task;
mod work;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, bail, ensure};
pub use check::{build_unattached, validate};
pub use names::{Part, PartKind};
pub use owner::AsOwner;
use parking_lot::Mutex;
use shipq_storage::{DataFolder, Limits, OsFileSystem, Queue};
pub use signals::exit_now;
use task::{RunningTask, Surroundings};
pub use work::work_dir;

use crate::admin;
use crate::config::Config;
use crate::deliver::Status;
use crate::live_queue::LiveQueue;
use crate::metrics::Scope;
use crate::stop::Stop;

/// How long to wait for `qctl`, or a daemon that is just ending, to let go of the data folder.
const LOCK_PATIENCE: Duration = Duration::from_secs(10);
/// What is still running after this is ended by the exit, which is as safe as a crash.
const STOP_GRACE: Duration = Duration::from_secs(3);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Serve,
    Once,
    /// Opened by `qctl`: nothing runs.
    Offline,
}

pub type Shared = Arc<Mutex<Daemon>>;

pub struct Daemon {
    folder: DataFolder,
    /// `None` only for `qctl --data-dir` with no daemon up.
    config: Option<Arc<Config>>,
    mode: Mode,
    tasks: BTreeMap<String, RunningTask>,
    stop: Stop,
    started: Instant,
    /// Why the config file on disk is not the one in use.
    config_error: Option<String>,
    metrics: Scope,
}

impl Daemon {
    /// Locks the data folder, starts every task, and answers `qctl`.
    fn start(config: Config, mode: Mode, stop: Stop) -> Result<(Shared, admin::Server)> {
        let folder = lock_folder(&config.data_dir(), &stop)?;
        let daemon = Arc::new(Mutex::new(Self::new(folder, Some(config), mode, stop)));
        let mut starting = daemon.lock();
        let server = admin::Server::start(starting.folder.path(), daemon.clone())?;
        starting.converge(true)?;
        starting.report_left_behind();
        drop(starting);
        Ok((daemon, server))
    }

    pub fn offline(data_dir: &Path, config: Option<Config>) -> shipq_storage::Result<Shared> {
        let folder = DataFolder::open_existing(Arc::new(OsFileSystem), data_dir)?;
        Ok(Arc::new(Mutex::new(Self::new(folder, config, Mode::Offline, Stop::default()))))
    }

    fn new(folder: DataFolder, config: Option<Config>, mode: Mode, stop: Stop) -> Self {
        let (config, started, metrics) = (config.map(Arc::new), Instant::now(), Scope::default());
        Self { folder, config, mode, tasks: BTreeMap::new(), stop, started, config_error: None, metrics }
    }

    /// Switches to `config`, which has passed [`validate`]. Only what changed restarts, and nothing is waited for.
    fn reload(&mut self, config: Config) -> Result<()> {
        let running_in = self.config.as_ref().map(|old| old.data_dir());
        ensure!(running_in == Some(config.data_dir()), "data_dir can change only with a restart");
        self.config = Some(Arc::new(config));
        let outcome = self.converge(false);
        self.report_left_behind();
        outcome
    }

    /// Makes what runs match the config.
    fn converge(&mut self, starting: bool) -> Result<()> {
        let Some(config) = self.config.clone().filter(|_| self.mode != Mode::Offline) else { return Ok(()) };
        for (name, running) in &mut self.tasks {
            running.retire(config.selected().find(|(wanted, _)| **wanted == **name).map(|(_, task)| &task.value));
        }
        self.follow_renames(&config)?;
        let (data_dir, own_folders) = (self.folder.path(), config.own_folders());
        let around = Surroundings { mode: self.mode, starting, data_dir, own_folders: &own_folders, stop: &self.stop };
        let mut outcome = Ok(());
        for (name, task) in config.selected() {
            let limits = Limits {
                max_bytes: task.queue.max_size.0,
                retain: task.queue.retain.0,
                dead_letter_bytes: task.queue.max_dead_letter_size.0,
            };
            let mut apply = || -> Result<()> {
                let queue =
                    tracing::error_span!("queue", task = %name).in_scope(|| self.folder.open_queue(name, limits))?;
                names::let_go_of_removed(&queue, task)?;
                let running = match self.tasks.remove(&**name) {
                    Some(running) => running,
                    None => RunningTask::open(name, queue)?,
                };
                self.tasks.entry(name.to_string()).or_insert(running).apply(task, &around)
            };
            // One task's trouble must not keep a reload from the others.
            outcome = outcome.and(apply().with_context(|| format!("task {name}")));
        }
        outcome
    }

    /// Stops every task, leaving what is undelivered in the queues.
    fn shut_down(&mut self) {
        self.stop.stop();
        let deadline = Instant::now() + STOP_GRACE;
        for (name, task) in std::mem::take(&mut self.tasks) {
            if !task.close(deadline) {
                tracing::warn!(task = %name, "something did not stop in time; its work will be taken up at the next start");
            }
        }
    }

    pub fn config(&self) -> Option<Arc<Config>> {
        self.config.clone()
    }

    pub fn queue(&self, task: &str) -> Result<Arc<Queue>> {
        match self.tasks.get(task) {
            Some(running) => Ok(running.live.queue.clone()),
            None => Ok(self.folder.open_stored_queue(task)?),
        }
    }

    /// `None` if the task is not running.
    pub fn live_queue(&self, task: &str) -> Option<Arc<LiveQueue>> {
        self.tasks.get(task).map(|running| running.live.clone())
    }

    /// `None` if the destination is not running.
    pub fn delivery_status(&self, task: &str, destination: &str) -> Option<Arc<Status>> {
        let running = self.tasks.get(task)?.destinations.get(destination)?;
        running.slot.is_wanted().then(|| running.status.clone())
    }
}

fn lock_folder(path: &Path, stop: &Stop) -> Result<DataFolder> {
    let deadline = Instant::now() + LOCK_PATIENCE;
    loop {
        match DataFolder::open(Arc::new(OsFileSystem), path) {
            Err(shipq_storage::Error::InUse { .. }) if Instant::now() < deadline => {
                if let Some(pid) = admin::running_daemon(path) {
                    bail!("the data folder {} is in use by another shipq (process {pid})", path.display());
                }
                stop.sleep(Duration::from_millis(20))?;
            }
            opened => return Ok(opened?),
        }
    }
}
