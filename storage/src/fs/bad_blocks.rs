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
const PATIENCE_US: u64 = 30_000_000;
const PAGE_BYTES: u64 = 4096;

#[derive(Debug)]
pub(crate) struct BadBlocks {
    fs: Arc<dyn FileSystem>,
    /// If this file can't be read either, the whole disk is away, and nothing on it is given up.
    witness: PathBuf,
    /// When each file first failed. `None` gives up without waiting.
    failing_since_us: Option<Mutex<BTreeMap<PathBuf, i64>>>,
}

impl BadBlocks {
    pub fn new(fs: Arc<dyn FileSystem>, witness: PathBuf) -> Arc<Self> {
        Arc::new(Self { fs, witness, failing_since_us: Some(Mutex::default()) })
    }

    /// For recovery, which a process that keeps failing to start could never wait out.
    pub fn without_patience(&self) -> Arc<Self> {
        Arc::new(Self { fs: self.fs.clone(), witness: self.witness.clone(), failing_since_us: None })
    }

    /// The result of a read of `path`, or `None` once it is given up.
    pub fn attempt<T>(&self, path: &Path, mut read: impl FnMut() -> io::Result<T>) -> io::Result<Option<T>> {
        let mut result = read();
        for _ in 1..TRIES {
            if result.as_ref().is_err_and(is_media_error) {
                result = read();
            }
        }
        match result {
            Err(error) if is_media_error(&error) && self.gives_up(path) => Ok(None),
            other => other.map(Some),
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

    fn gives_up(&self, path: &Path) -> bool {
        let now_us = self.fs.now_us();
        let has_waited = self.failing_since_us.as_ref().is_none_or(|since_us| {
            now_us.abs_diff(*since_us.lock().entry(path.to_owned()).or_insert(now_us)) >= PATIENCE_US
        });
        let disk_answers = || {
            let file = self.fs.open(&self.witness, Open::Read)?;
            file.drop_cache().and_then(|()| file.read_at(&mut [0], 0))
        };
        has_waited && disk_answers().is_ok()
    }
}

fn is_media_error(error: &io::Error) -> bool {
    Errno::from_io_error(error).is_some_and(|errno| MEDIA_ERRORS.contains(&errno))
}
