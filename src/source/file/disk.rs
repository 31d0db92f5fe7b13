//! The file system as tailing sees it. Tests put a model in its place.

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

/// A time or a length of time.
pub type Micros = i64;

pub const SECOND: Micros = 1_000_000;

#[derive(Debug, Clone, Copy)]
pub struct Now {
    /// For comparing with the times of files.
    pub wall: Micros,
    /// For timeouts. It never jumps.
    pub steady: Micros,
}

impl Now {
    pub fn read() -> Self {
        static START: std::sync::LazyLock<std::time::Instant> = std::sync::LazyLock::new(std::time::Instant::now);
        Self { wall: since_epoch(SystemTime::now()), steady: START.elapsed().as_micros() as Micros }
    }

    pub fn until(self, steady: Micros) -> Duration {
        Duration::from_micros(steady.saturating_sub(self.steady).max(0) as u64)
    }
}

pub fn since_epoch(time: SystemTime) -> Micros {
    time.duration_since(UNIX_EPOCH).map_or(0, |age| age.as_micros().min(Micros::MAX as u128 / 4) as Micros)
}

/// The file system's name for a file. It says nothing of the content, and is given out again after a deletion.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct FileId {
    pub device: u64,
    pub inode: u64,
    /// Not every file system records it.
    pub born: Option<Micros>,
}

impl FileId {
    /// Equal but for the device number, which can change over a reboot.
    pub fn is_like(self, other: Self) -> bool {
        self.inode == other.inode && self.born == other.born
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Kind {
    #[default]
    File,
    Folder,
    Link,
    /// A pipe, socket or device.
    Special,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Stat {
    pub id: FileId,
    pub kind: Kind,
    pub size: u64,
    pub modified: Micros,
}

impl Stat {
    pub fn born(&self) -> Micros {
        self.id.born.unwrap_or(self.modified)
    }
}

pub struct Child {
    pub name: OsString,
    pub inode: u64,
    pub kind: Kind,
}

pub trait Disk: Send + Sync {
    fn list(&self, folder: &Path) -> io::Result<Vec<Child>>;

    /// Follows links.
    fn stat(&self, path: &Path) -> io::Result<Stat>;

    /// The path with every link resolved.
    fn resolve(&self, path: &Path) -> io::Result<PathBuf>;

    /// Opens a regular file, and refuses anything else without blocking.
    fn open(&self, path: &Path) -> io::Result<Box<dyn Handle>>;

    /// The wall time at which the host last started.
    fn booted(&self) -> Micros {
        Now::read().wall - rustix::system::sysinfo().uptime as Micros * SECOND
    }
}

pub trait Handle: Send {
    fn stat(&self) -> io::Result<Stat>;

    /// Fills `buffer`, unless the file ends first.
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<usize>;

    /// Whether any process has the file open for writing, if the system will tell.
    fn has_writer(&self) -> Option<bool>;
}

/// Bytes in memory are a finished file.
impl Handle for Vec<u8> {
    fn stat(&self) -> io::Result<Stat> {
        Ok(Stat { size: self.len() as u64, ..Stat::default() })
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
        io::Read::read(&mut self.get(offset as usize..).unwrap_or_default(), buffer)
    }

    fn has_writer(&self) -> Option<bool> {
        Some(false)
    }
}
