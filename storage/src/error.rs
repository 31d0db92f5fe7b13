//! What can go wrong.

use std::io;
use std::path::{Path, PathBuf};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the data folder {} is in use by another shipq or qctl", path.display())]
    InUse { path: PathBuf },
    #[error("{} is not a shipq data folder", path.display())]
    NotADataFolder { path: PathBuf },
    #[error("{} has format {found}, and this shipq reads only formats 1 and 2; use the version that wrote it", path.display())]
    UnknownFormat { path: PathBuf, found: String },
    #[error("cannot {action} {}: {cause}", path.display())]
    Io { action: &'static str, path: PathBuf, cause: io::Error },
    #[error("{} is damaged: {detail}", path.display())]
    Damaged { path: PathBuf, detail: String },
    #[error(
        "the dead letters have reached their limit of {limit_bytes} bytes; use `qctl dlq replay` or `qctl dlq purge`"
    )]
    DeadLettersFull { limit_bytes: u64 },
    #[error("there is no stored {kind} named {name:?}")]
    NotFound { kind: &'static str, name: String },
    #[error("there is already a stored {kind} named {name:?}")]
    Exists { kind: &'static str, name: String },
    #[error("the batch starts at position {start}, but the cursor has moved to {cursor}")]
    CursorMoved { start: u64, cursor: u64 },
    /// The call makes no sense in the present state. Nothing was changed.
    #[error("{0}")]
    Invalid(String),
}

impl Error {
    pub fn is_disk_full(&self) -> bool {
        matches!(self.io_kind(), Some(io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded))
    }

    pub(crate) fn io_kind(&self) -> Option<io::ErrorKind> {
        match self {
            Self::Io { cause, .. } => Some(cause.kind()),
            _ => None,
        }
    }
}

/// A sync failed and the appends that were not yet committed may be gone. The source must start again, with a new
/// appender, from its stored state.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("the queue could not be synced and was reopened from its last commit")]
pub struct Reset;

#[derive(Debug, thiserror::Error)]
pub enum AppendError {
    /// Nothing was written. Try again later.
    #[error("the queue or its disk is full")]
    Full,
    /// See [`Reset`].
    #[error("{}", Reset)]
    Reset,
    /// Nothing was written.
    #[error(transparent)]
    Failed(Error),
}

impl From<Error> for AppendError {
    fn from(error: Error) -> Self {
        if error.is_disk_full() { Self::Full } else { Self::Failed(error) }
    }
}

pub(crate) trait IoContext<T> {
    fn during(self, action: &'static str, path: &Path) -> Result<T>;

    /// As `during`, but a file that does not exist is `None`.
    fn if_present(self, action: &'static str, path: &Path) -> Result<Option<T>>;
}

impl<T> IoContext<T> for io::Result<T> {
    fn during(self, action: &'static str, path: &Path) -> Result<T> {
        self.map_err(|cause| Error::Io { action, path: path.to_owned(), cause })
    }

    fn if_present(self, action: &'static str, path: &Path) -> Result<Option<T>> {
        match self {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            other => other.during(action, path).map(Some),
        }
    }
}
