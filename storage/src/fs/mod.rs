//! The seam between the queue and the machine. Segments and redb both go through it.

pub(crate) mod bad_blocks;
pub mod fake;
mod os;

use std::any::Any;
use std::fmt::Debug;
use std::io;
use std::path::Path;
use std::sync::Arc;

pub use os::OsFileSystem;

use crate::error::{IoContext, Result};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Open {
    Read,
    Write,
    /// As `Write`, creating an empty private file if there is none.
    Create,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Space {
    pub available_bytes: u64,
    pub total_bytes: u64,
}

/// Everything outside the process that the queue depends on, so that a run over a fake repeats exactly.
pub trait FileSystem: Debug + Send + Sync {
    fn open(&self, path: &Path, mode: Open) -> io::Result<Arc<dyn File>>;
    /// Creates one private directory.
    fn create_dir(&self, path: &Path) -> io::Result<()>;
    fn make_private(&self, dir: &Path) -> io::Result<()>;
    /// The names in a directory, in any order.
    fn list(&self, dir: &Path) -> io::Result<Vec<String>>;
    /// Renames within one directory.
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;
    fn hard_link(&self, from: &Path, to: &Path) -> io::Result<()>;
    fn remove_file(&self, path: &Path) -> io::Result<()>;
    fn remove_dir_all(&self, dir: &Path) -> io::Result<()>;
    #[track_caller]
    fn sync_dir(&self, dir: &Path) -> io::Result<()>;
    /// Locks a file until the result is dropped or the process ends. Fails with `WouldBlock` if it is locked.
    fn lock(&self, path: &Path) -> io::Result<Box<dyn Any + Send + Sync>>;
    fn space(&self, dir: &Path) -> io::Result<Space>;
    fn random(&self) -> u64;
    fn now_us(&self) -> i64;
    fn sleep_us(&self, us: u64);
}

pub trait File: Debug + Send + Sync {
    fn size(&self) -> io::Result<u64>;
    /// Fills `buffer` unless the file ends first, and returns how much it read.
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize>;
    /// Writes all the parts, one after another. After an error any prefix of them may have been written.
    fn write_at(&self, parts: &[&[u8]], offset: u64) -> io::Result<()>;
    fn set_size(&self, bytes: u64) -> io::Result<()>;
    /// Grows the file to `bytes` of real disk space.
    fn allocate(&self, bytes: u64) -> io::Result<()>;
    #[track_caller]
    fn sync(&self) -> io::Result<()>;
    /// Makes later reads come from the disk. After a failed sync the cache can show bytes that the disk never got.
    fn drop_cache(&self) -> io::Result<()>;
    /// A hint that what lies before `offset` need not stay cached.
    fn done_with(&self, _offset: u64) {}
}

pub(crate) fn read_file(fs: &dyn FileSystem, path: &Path) -> io::Result<Vec<u8>> {
    let file = fs.open(path, Open::Read)?;
    let mut bytes = vec![0; file.size()? as usize];
    let read = file.read_at(&mut bytes, 0)?;
    bytes.truncate(read);
    Ok(bytes)
}

/// Creates or overwrites a file, and makes nothing durable.
pub(crate) fn write_file(fs: &dyn FileSystem, path: &Path, bytes: &[u8]) -> Result<Arc<dyn File>> {
    let file = fs.open(path, Open::Create).during("create", path)?;
    file.write_at(&[bytes], 0).and_then(|()| file.set_size(bytes.len() as u64)).during("write", path)?;
    Ok(file)
}

/// Replaces a file so that a crash leaves the old content or the new.
pub(crate) fn replace_file(fs: &dyn FileSystem, dir: &Path, name: &str, bytes: &[u8]) -> Result<()> {
    let draft = dir.join(format!("{name}.new"));
    let file = write_file(fs, &draft, bytes)?;
    file.sync().during("sync", &draft)?;
    fs.rename(&draft, &dir.join(name)).during("rename", &draft)?;
    fs.sync_dir(dir).during("sync", dir)
}
