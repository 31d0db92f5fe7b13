//! What `qctl inspect --json` prints.

use std::fmt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::daemon::{Part, PartKind};
use crate::deliver::State;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Inspection {
    pub data_dir: PathBuf,
    /// `None` when no daemon is up.
    pub daemon: Option<DaemonReport>,
    pub tasks: Vec<TaskReport>,
    pub left_behind: Vec<LeftBehind>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct DaemonReport {
    pub pid: u32,
    pub version: String,
    pub uptime_seconds: u64,
    /// Why the last reload failed.
    pub config_error: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct TaskReport {
    pub name: String,
    pub queue: QueueReport,
    pub sources: Vec<SourceReport>,
    pub destinations: Vec<DestinationReport>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct QueueReport {
    /// Records that some destination still needs.
    pub records: u64,
    pub undelivered_bytes: u64,
    /// On disk, with what is delivered and not yet deleted.
    pub bytes: u64,
    pub limit_bytes: u64,
    pub segments: u64,
    /// Of the oldest record that some destination still needs.
    pub age_seconds: u64,
    pub full: bool,
    /// The position of the oldest record on disk.
    pub start: u64,
    /// The position that the next record will get.
    pub end: u64,
    /// How often its database was found lost, damaged or stale since the daemon started.
    pub rebuilds: u64,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct SourceReport {
    pub name: String,
    /// `None` when the config is not at hand, or lacks it.
    #[serde(rename = "type")]
    pub kind: Option<String>,
    pub state: SourceState,
    /// Since the daemon started.
    pub records: u64,
    pub bytes: u64,
    pub unread_bytes: u64,
    pub last_error: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SourceState {
    Reading,
    /// By a full queue.
    Held,
    Failing,
    /// Under `--once`.
    Finished,
    Stopped,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct DestinationReport {
    pub name: String,
    #[serde(rename = "type")]
    pub kind: Option<String>,
    pub target: Option<String>,
    pub state: State,
    pub position: u64,
    pub delivered: u64,
    pub lag_records: u64,
    pub lag_bytes: u64,
    pub lag_seconds: u64,
    pub dead_letters: u64,
    pub gaps: u64,
    pub last_error: Option<String>,
}

/// State that is stored under a name that the config doesn't have.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct LeftBehind {
    #[serde(flatten)]
    pub part: Part,
    pub undelivered_records: u64,
    pub dead_letters: u64,
}

impl fmt::Display for LeftBehind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self { part, undelivered_records, dead_letters }, options) = (self, self.part.options());
        write!(f, "{part} is not in the config, and has left behind ")?;
        match part.kind {
            PartKind::Source => write!(f, "its read positions")?,
            _ => write!(
                f,
                "{undelivered_records} undelivered records and {dead_letters} dead letters, which stay on disk"
            )?,
        }
        write!(f, "; `qctl adopt {options} NEW_NAME` hands that on, `qctl drop {options}` deletes it")
    }
}
