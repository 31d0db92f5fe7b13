//! One file of a batch, written out to disk in steps as it grows.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::PathBuf;

use super::PlannedFile;

/// The disk works on one step while we encode the next, so the final sync finds little to do.
const STEP_BYTES: u64 = 4 << 20;
/// How much may be on its way to the disk, so that a sync of the queue in between doesn't hold up the encoders.
const LAG_BYTES: u64 = 2 * STEP_BYTES;

/// An unbuffered file in a [`super::Staging`]. It is deleted when dropped, unless it is kept.
#[derive(Debug)]
pub struct StagedFile {
    key: String,
    number: u32,
    path: PathBuf,
    file: Option<File>,
    size: u64,
    /// How much the kernel has been told to write out.
    written_back: u64,
    /// An upload reads the file again, so it should stay cached.
    is_read_back: bool,
    kept: bool,
}

impl StagedFile {
    pub(super) fn new(key: &str, number: u32, path: PathBuf, file: File, is_read_back: bool) -> Self {
        Self {
            key: key.to_owned(),
            number,
            path,
            file: Some(file),
            size: 0,
            written_back: 0,
            is_read_back,
            kept: false,
        }
    }

    pub fn key(&self) -> &str {
        &self.key
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    /// Closes the descriptor until the next write.
    pub fn park(&mut self) {
        self.file = None;
    }

    pub(super) fn finish(mut self) -> PlannedFile {
        self.kept = true;
        if let Some(file) = &self.file {
            cache::start_write_back(file, self.written_back);
        }
        PlannedFile { key: std::mem::take(&mut self.key), size: self.size, number: self.number }
    }

    fn append(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let file = match &mut self.file {
            Some(file) => file,
            parked => parked.insert(File::options().append(true).open(&self.path)?),
        };
        let written = file.write(bytes)?;
        self.size += written as u64;
        if self.size - self.written_back >= STEP_BYTES {
            cache::start_write_back(file, self.written_back);
            // Reusing the same few pages costs far less CPU than growing the cache, and evicts nobody else's.
            if !self.is_read_back && self.size > LAG_BYTES {
                cache::release(file, self.size - LAG_BYTES)?;
            }
            self.written_back = self.size;
        }
        Ok(written)
    }
}

impl Write for StagedFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.append(bytes).map_err(|error| io::Error::new(error.kind(), format!("{}: {error}", self.path.display())))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for StagedFile {
    fn drop(&mut self) {
        if !self.kept {
            // It would go with the staging folder anyway; this frees the space sooner.
            let _ = fs::remove_file(&self.path);
        }
    }
}

/// Linux's controls for the page cache. They make nothing durable: sealing does.
mod cache {
    use std::fs::File;
    use std::io;
    use std::num::NonZeroU64;
    use std::os::fd::AsRawFd;

    use rustix::fs::Advice;

    pub fn start_write_back(file: &File, from: u64) {
        // The final sync reports any error.
        let _ = sync_range(file, from, 0, libc::SYNC_FILE_RANGE_WRITE);
    }

    /// Waits for the first `bytes` to be written out, and drops them from the cache.
    pub fn release(file: &File, bytes: u64) -> io::Result<()> {
        match sync_range(file, 0, bytes, libc::SYNC_FILE_RANGE_WAIT_BEFORE) {
            // A sandbox may lack the call. Any other error is a failed write, which no later sync would report again.
            Err(error) if !matches!(error.raw_os_error(), Some(libc::ENOSYS | libc::EPERM)) => return Err(error),
            _ => {}
        }
        let _ = rustix::fs::fadvise(file, 0, NonZeroU64::new(bytes), Advice::DontNeed);
        Ok(())
    }

    /// A length of 0 means up to the end.
    fn sync_range(file: &File, from: u64, length: u64, flags: libc::c_uint) -> io::Result<()> {
        // SAFETY: the descriptor is open, and the call touches none of our memory.
        let status = unsafe { libc::sync_file_range(file.as_raw_fd(), from as _, length as _, flags) };
        if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
    }
}
