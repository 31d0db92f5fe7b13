//! Reads that the disk keeps refusing. In the end they count as damage, so that nothing waits for a person.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use rustix::io::Errno;

use super::{File, FileSystem, Open, read_file};
use crate::error::{IoContext, Result};

/// Linux's answers for a bad sector, and for a block that fails the file system's own checks.
const MEDIA_ERRORS: [Errno; 3] = [Errno::IO, Errno::BADMSG, Errno::UCLEAN];
const TRIES: usize = 4;
/// How long a file must keep failing, while its reader tries again now and then.
const PATIENCE_US: u64 = 30_000_000;
/// The same when the read itself waits.
const WAITING_PATIENCE_US: u64 = 5_000_000;
const WAIT_STEP_US: u64 = 250_000;
/// The time between two failures counts for no more than this, since the file may have been sound meanwhile.
const LONGEST_STEP_US: u64 = 10_000_000;
const FORGET_AFTER_US: u64 = 600_000_000;
const PAGE_BYTES: u64 = 4096;

#[derive(Debug)]
pub(crate) struct BadBlocks {
    fs: Arc<dyn FileSystem>,
    /// If this file can't be read either, the whole disk is away, and nothing on it is given up.
    witness: PathBuf,
    waits: bool,
    failing: Mutex<BTreeMap<PathBuf, Failing>>,
}

#[derive(Debug)]
struct Failing {
    for_us: u64,
    last_us: i64,
}

impl BadBlocks {
    pub fn new(fs: Arc<dyn FileSystem>, witness: PathBuf) -> Arc<Self> {
        Arc::new(Self { fs, witness, waits: false, failing: Mutex::default() })
    }

    /// Waits an error out inside the read. For recovery, since a process that fails to start forgets how long it tried.
    pub fn waiting(&self) -> Arc<Self> {
        Arc::new(Self { fs: self.fs.clone(), witness: self.witness.clone(), waits: true, failing: Mutex::default() })
    }

    /// The result of a read of `path`, or `None` once it is given up.
    pub fn attempt<T>(&self, path: &Path, mut read: impl FnMut() -> io::Result<T>) -> io::Result<Option<T>> {
        let patience_us = if self.waits { WAITING_PATIENCE_US } else { PATIENCE_US };
        let mut tries = 0;
        loop {
            let error = match read() {
                Err(error) if is_media_error(&error) => error,
                other => return other.map(Some),
            };
            tries += 1;
            if tries < TRIES {
                continue;
            }
            if self.note_failure(path) >= patience_us {
                return if self.disk_answers() { Ok(None) } else { Err(error) };
            }
            if !self.waits {
                return Err(error);
            }
            self.fs.sleep_us(WAIT_STEP_US);
        }
    }

    /// `None` if the file is missing or given up.
    pub fn open(&self, path: &Path) -> Result<Option<Arc<dyn File>>> {
        Ok(self.attempt(path, || self.fs.open(path, Open::Read)).if_present("open", path)?.flatten())
    }

    /// Empty if the file is missing or given up.
    pub fn read_file(&self, path: &Path) -> Result<Vec<u8>> {
        Ok(self.attempt(path, || read_file(&*self.fs, path)).if_present("read", path)?.flatten().unwrap_or_default())
    }

    /// Repeats a failed read a page at a time. A page that is given up reads as zeros, which fail their checksum.
    pub fn salvage(&self, file: &dyn File, path: &Path, offset: u64, len: usize) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(len);
        while bytes.len() < len {
            let (filled, at) = (bytes.len(), offset + bytes.len() as u64);
            bytes.resize(len.min(filled + (PAGE_BYTES - at % PAGE_BYTES) as usize), 0);
            match self.attempt(path, || file.read_at(&mut bytes[filled..], at))? {
                Some(read) if filled + read < bytes.len() => {
                    bytes.truncate(filled + read);
                    break;
                }
                Some(_) => {}
                None => bytes[filled..].fill(0),
            }
        }
        Ok(bytes)
    }

    /// Returns how long the file has been failing.
    fn note_failure(&self, path: &Path) -> u64 {
        let (now_us, mut failing) = (self.fs.now_us(), self.failing.lock());
        failing.retain(|_, file| now_us.abs_diff(file.last_us) < FORGET_AFTER_US);
        let file = failing.entry(path.to_owned()).or_insert(Failing { for_us: 0, last_us: now_us });
        file.for_us += now_us.abs_diff(std::mem::replace(&mut file.last_us, now_us)).min(LONGEST_STEP_US);
        file.for_us
    }

    fn disk_answers(&self) -> bool {
        let witness = self.fs.open(&self.witness, Open::Read);
        witness.and_then(|file| file.drop_cache().and_then(|()| file.read_at(&mut [0], 0))).is_ok()
    }
}

fn is_media_error(error: &io::Error) -> bool {
    Errno::from_io_error(error).is_some_and(|errno| MEDIA_ERRORS.contains(&errno))
}
