//! Disk space set aside so that a full disk can still deliver a batch and commit its cursor.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;

use crate::error::{IoContext, Result};
use crate::fs::{FileSystem, Open};

const MIN_BYTES: u64 = 256 << 10;
const MAX_BYTES: u64 = 8 << 20;

/// One file for the whole data folder. While any of it is given up, no queue accepts records, so that what was
/// freed goes to delivery.
#[derive(Debug)]
pub(crate) struct Reserve {
    fs: Arc<dyn FileSystem>,
    dir: PathBuf,
    path: PathBuf,
    sizes: Mutex<Sizes>,
}

#[derive(Debug, Default)]
struct Sizes {
    wanted: u64,
    whole: bool,
}

impl Reserve {
    pub fn new(fs: Arc<dyn FileSystem>, dir: &Path) -> Self {
        Self { fs, dir: dir.to_owned(), path: dir.join("reserve"), sizes: Mutex::default() }
    }

    /// Sizes the reserve for a queue with this limit.
    pub fn cover(&self, queue_bytes: u64) {
        let wanted = (queue_bytes / 8).clamp(MIN_BYTES, MAX_BYTES);
        let mut sizes = self.sizes.lock();
        if wanted > sizes.wanted {
            *sizes = Sizes { wanted, whole: false };
        }
    }

    /// Whether the reserve is whole, after taking it back if there is room to spare.
    pub fn hold(&self) -> Result<bool> {
        let mut sizes = self.sizes.lock();
        if sizes.whole {
            return Ok(true);
        }
        let space = self.fs.space(&self.dir).during("measure", &self.dir)?;
        // Some network and FUSE file systems report no size at all.
        let measured = space.total_bytes > 0;
        let wanted = if measured { sizes.wanted.min(space.total_bytes / 8) } else { sizes.wanted };
        let file = self.fs.open(&self.path, Open::Create).during("create", &self.path)?;
        let missing = wanted.saturating_sub(file.size().during("measure", &self.path)?);
        if missing > 0 {
            // Without the margin, an append would take back at once what a consumer has just been given.
            if measured && space.available_bytes < missing + wanted {
                return Ok(false);
            }
            file.allocate(wanted).during("allocate", &self.path)?;
        }
        sizes.whole = true;
        Ok(true)
    }

    /// Frees most of it for staging a batch. The rest is for the commit that follows.
    pub fn release_for_staging(&self) {
        let keep = self.sizes.lock().wanted / 16;
        self.shrink_to(keep.max(MIN_BYTES / 2));
    }

    /// Runs `write`. If that meets a full disk, it frees the whole reserve and runs it once more.
    pub fn spending_if_full<T>(&self, mut write: impl FnMut() -> Result<T>) -> Result<T> {
        match write() {
            Err(error) if error.is_disk_full() => {
                self.shrink_to(0);
                write()
            }
            other => other,
        }
    }

    fn shrink_to(&self, bytes: u64) {
        let mut sizes = self.sizes.lock();
        sizes.whole = false;
        let shrunk = self.fs.open(&self.path, Open::Write).and_then(|file| file.set_size(file.size()?.min(bytes)));
        if let Err(error) = shrunk.if_present("release", &self.path) {
            tracing::warn!("{error}");
        }
    }
}
