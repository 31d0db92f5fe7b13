//! The data folder: its lock, its format, and the queues in it.

use std::any::Any;
use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;

use crate::codec::{FORMAT, READABLE_FORMATS};
use crate::error::{Error, IoContext, Result};
use crate::fs::bad_blocks::BadBlocks;
use crate::fs::{FileSystem, Open, read_file, replace_file};
use crate::queue::{Limits, Queue};
use crate::reserve::Reserve;
use crate::state::store;

const FORMAT_FILE: &str = "FORMAT";
const FORMAT_PREFIX: &str = "shipq data folder, format ";
const QUEUES: &str = "queues";
/// No escaped name has a dot, so this is never a queue.
const REMOVED: &str = ".removed";

/// A directory above the data folder may be unreadable, or on a file system that cannot sync.
const NOT_OURS_TO_SYNC: [ErrorKind; 3] =
    [ErrorKind::PermissionDenied, ErrorKind::InvalidInput, ErrorKind::ReadOnlyFilesystem];

/// What the queues of a folder share. The folder stays locked while any of them is open.
pub(crate) struct Shared {
    pub fs: Arc<dyn FileSystem>,
    pub reserve: Reserve,
    pub bad_blocks: Arc<BadBlocks>,
    _lock: Box<dyn Any + Send + Sync>,
}

pub struct DataFolder {
    path: PathBuf,
    open: Mutex<BTreeMap<String, Arc<Queue>>>,
    shared: Arc<Shared>,
}

impl std::fmt::Debug for DataFolder {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("DataFolder").field(&self.path).finish()
    }
}

impl DataFolder {
    /// Locks the folder, creating it if need be.
    pub fn open(fs: Arc<dyn FileSystem>, path: impl AsRef<Path>) -> Result<Self> {
        let path = std::path::absolute(&path).during("resolve", path.as_ref())?;
        let format = stored_format(&*fs, &path)?;
        if format.is_none() {
            create_dirs(&*fs, &path)?;
        }
        let folder = Self::lock(fs, path, format)?;
        let (fs, queues) = (&*folder.shared.fs, folder.path.join(QUEUES));
        create_dirs(fs, &queues)?;
        folder.finish_removal()?;
        Ok(folder)
    }

    /// Locks a folder that a daemon has used before.
    pub fn open_existing(fs: Arc<dyn FileSystem>, path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref().to_owned();
        match stored_format(&*fs, &path)? {
            None => Err(Error::NotADataFolder { path }),
            format => Self::lock(fs, path, format),
        }
    }

    /// Takes the lock, and marks the folder with today's format.
    fn lock(fs: Arc<dyn FileSystem>, path: PathBuf, format: Option<u32>) -> Result<Self> {
        let lock = match fs.lock(&path.join("lock")) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Err(Error::InUse { path }),
            other => other.during("lock", &path)?,
        };
        // A folder that holds other things is not ours to close. The queues inside it are private anyway.
        if format.is_none()
            && fs.list(&path).during("list", &path)?.iter().all(|name| name == "lock" || name == "lost+found")
            && let Err(error) = fs.make_private(&path)
        {
            tracing::debug!(path = %path.display(), %error, "cannot make the data folder private");
        }
        let reserve = Reserve::new(fs.clone(), &path);
        if format.is_some_and(|format| format != FORMAT) {
            require_room_to_upgrade(&*fs, &path)?;
        }
        if format != Some(FORMAT) {
            let text = format!("{FORMAT_PREFIX}{FORMAT}\n");
            reserve.spending_if_full(|| replace_file(&*fs, &path, FORMAT_FILE, text.as_bytes()))?;
        }
        let shared =
            Shared { reserve, bad_blocks: BadBlocks::new(fs.clone(), path.join(FORMAT_FILE)), fs, _lock: lock };
        Ok(Self { path, open: Mutex::default(), shared: Arc::new(shared) })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn queue_names(&self) -> Result<Vec<String>> {
        let dir = self.path.join(QUEUES);
        let entries = self.shared.fs.list(&dir).if_present("list", &dir)?.unwrap_or_default();
        let mut names: Vec<_> = entries.iter().filter_map(|entry| unescape(entry)).collect();
        names.sort();
        Ok(names)
    }

    /// Opens or creates a queue, recovering it if need be. Opening it again gives the same queue.
    pub fn open_queue(&self, name: &str, limits: Limits) -> Result<Arc<Queue>> {
        let queue = self.load(name)?;
        queue.set_limits(limits);
        Ok(queue)
    }

    /// Opens a queue that exists, with the limits it last had.
    pub fn open_stored_queue(&self, name: &str) -> Result<Arc<Queue>> {
        self.require(name)?;
        self.load(name)
    }

    /// Deletes a queue with all it holds. Nothing else may still be using it.
    pub fn remove_queue(&self, name: &str) -> Result<()> {
        self.finish_removal()?;
        // Renamed first, so that a crash cannot leave half a queue.
        self.move_queue(name, &self.path.join(QUEUES).join(REMOVED))?;
        self.finish_removal()
    }

    fn finish_removal(&self) -> Result<()> {
        let removed = self.path.join(QUEUES).join(REMOVED);
        self.shared.fs.remove_dir_all(&removed).if_present("remove", &removed).map(drop)
    }

    pub fn rename_queue(&self, from: &str, to: &str) -> Result<()> {
        if self.queue_names()?.iter().any(|name| name == to) {
            return Err(Error::Exists { kind: "task", name: to.to_owned() });
        }
        self.move_queue(from, &self.queue_dir(to)?)
    }

    fn move_queue(&self, name: &str, to: &Path) -> Result<()> {
        self.require(name)?;
        let mut open = self.open.lock();
        if open.get(name).is_some_and(|queue| Arc::strong_count(queue) > 1) {
            return Err(Error::Invalid(format!("the queue of task {name:?} is in use")));
        }
        open.remove(name);
        let (from, queues) = (self.queue_dir(name)?, self.path.join(QUEUES));
        self.shared.fs.rename(&from, to).during("rename", &from)?;
        self.shared.fs.sync_dir(&queues).during("sync", &queues)
    }

    fn load(&self, name: &str) -> Result<Arc<Queue>> {
        let mut open = self.open.lock();
        if let Some(queue) = open.get(name) {
            return Ok(queue.clone());
        }
        let dir = self.queue_dir(name)?;
        create_dirs(&*self.shared.fs, &dir)?;
        let queue = Arc::new(Queue::open(self.shared.clone(), dir)?);
        open.insert(name.to_owned(), queue.clone());
        Ok(queue)
    }

    fn require(&self, name: &str) -> Result<()> {
        if self.queue_names()?.iter().any(|stored| stored == name) {
            return Ok(());
        }
        Err(Error::NotFound { kind: "task", name: name.to_owned() })
    }

    fn queue_dir(&self, name: &str) -> Result<PathBuf> {
        if name.is_empty() {
            return Err(Error::Invalid("a task needs a name".to_owned()));
        }
        Ok(self.path.join(QUEUES).join(escape(name)))
    }
}

/// Checked before anything is changed, so that the version that wrote the folder can still purge it.
fn require_room_to_upgrade(fs: &dyn FileSystem, path: &Path) -> Result<()> {
    let queues = path.join(QUEUES);
    let names = fs.list(&queues).if_present("list", &queues)?.unwrap_or_default();
    let size = |name| fs.open(&queues.join(name).join(store::FILE_NAME), Open::Read).and_then(|file| file.size());
    let needed_bytes: u64 = names.iter().flat_map(size).sum();
    if fs.space(path).is_ok_and(|space| space.available_bytes < needed_bytes) {
        return Err(Error::Invalid(format!(
            "upgrading the data folder {} needs {needed_bytes} free bytes; make room, or purge its dead letters with \
             the qctl that wrote it",
            path.display()
        )));
    }
    Ok(())
}

/// The format that the folder is marked with. An unknown one is refused before anything is written.
fn stored_format(fs: &dyn FileSystem, dir: &Path) -> Result<Option<u32>> {
    let path = dir.join(FORMAT_FILE);
    let Some(bytes) = read_file(fs, &path).if_present("read", &path)? else { return Ok(None) };
    let text = String::from_utf8_lossy(&bytes);
    let Some(found) = text.strip_prefix(FORMAT_PREFIX).map(str::trim) else {
        return Err(Error::Damaged { path, detail: format!("it should read \"{FORMAT_PREFIX}{FORMAT}\"") });
    };
    match found.parse() {
        Ok(known) if READABLE_FORMATS.contains(&known) => Ok(Some(known)),
        _ => Err(Error::UnknownFormat { path: dir.to_owned(), found: found.to_owned() }),
    }
}

/// Creates a directory and those above it, durably.
fn create_dirs(fs: &dyn FileSystem, dir: &Path) -> Result<()> {
    let Some(parent) = dir.parent() else { return Ok(()) };
    let mut created = fs.create_dir(dir);
    if created.as_ref().is_err_and(|error| error.kind() == ErrorKind::NotFound) {
        create_dirs(fs, parent)?;
        created = fs.create_dir(dir);
    }
    match created {
        Err(error) if error.kind() != ErrorKind::AlreadyExists => return Err(error).during("create", dir),
        _ => {}
    }
    // One that exists is synced too: the process that made it may have been killed first.
    match fs.sync_dir(parent) {
        Err(error) if NOT_OURS_TO_SYNC.contains(&error.kind()) => Ok(()),
        other => other.during("sync", parent),
    }
}

/// Percent-encodes a name so that it is one harmless path component.
fn escape(name: &str) -> String {
    let plain = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'-' || byte == b'_';
    name.bytes().map(|byte| if plain(byte) { char::from(byte).to_string() } else { format!("%{byte:02X}") }).collect()
}

fn unescape(entry: &str) -> Option<String> {
    let mut pieces = entry.split('%');
    let mut bytes = pieces.next()?.as_bytes().to_vec();
    for piece in pieces {
        let (hex, rest) = piece.split_at_checked(2)?;
        bytes.push(u8::from_str_radix(hex, 16).ok()?);
        bytes.extend(rest.as_bytes());
    }
    String::from_utf8(bytes).ok().filter(|name| escape(name) == entry)
}
