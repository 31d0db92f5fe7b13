//! redb, over the file-system seam.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use redb::{BackendError, CompactionMode, Database, ReadableDatabase, ReadableTable, TableDefinition};
use serde::de::DeserializeOwned;

use super::checkpoint::Mark;
use super::cursors::Cursors;
use super::{Head, key};
use crate::codec::{FORMAT, READABLE_FORMATS, decode, encode};
use crate::error::{Error, IoContext, Result};
use crate::folder::Shared;
use crate::fs::bad_blocks::BadBlocks;
use crate::fs::{File, Open};
use crate::log::segment::SegmentDir;

pub(crate) const FILE_NAME: &str = "state.redb";
const TABLE: TableDefinition<&[u8], &[u8]> = TableDefinition::new("shipq");
const CACHE_BYTES: usize = 1 << 20;

/// Puts and deletes. Writing them twice is the same as writing them once.
pub(crate) type Changes = BTreeMap<Vec<u8>, Option<Vec<u8>>>;
/// A key without its prefix, and the value.
pub(crate) type Entry = (Vec<u8>, Vec<u8>);

/// Any failure closes the database and raises `in_doubt`: a failed commit may yet be durable, so only opening it
/// again can tell what it holds.
pub(crate) struct Store {
    db: Option<Database>,
    mark: Option<Arc<dyn File>>,
    /// How often the cursors have been copied.
    copies: usize,
    path: PathBuf,
    in_doubt: Arc<AtomicBool>,
    pub files: SegmentDir,
    pub shared: Arc<Shared>,
}

impl Store {
    pub fn closed(shared: Arc<Shared>, files: SegmentDir, in_doubt: Arc<AtomicBool>) -> Self {
        Self { db: None, mark: None, copies: 0, path: files.dir.join(FILE_NAME), in_doubt, files, shared }
    }

    /// Opens or creates the database and checks every page. One that fails is [`Error::Damaged`].
    pub fn open(&mut self) -> Result<()> {
        self.db = None;
        let path = &self.path;
        let file = self.shared.fs.open(path, Open::Create).during("open", path)?;
        // After a failed sync the cache can show a commit that the disk never got. What is merely unsynced, as
        // after SIGKILL, redb syncs as it opens.
        file.drop_cache().during("read", path)?;
        let mut builder = Database::builder();
        builder.set_cache_size(CACHE_BYTES).set_check_integrity_on_open(true);
        let backend = Backend { file, path: path.clone(), bad_blocks: self.files.bad_blocks.waiting() };
        self.db = Some(builder.create_with_backend(backend).map_err(|error| convert(error.into(), path))?);
        self.mark = Some(Mark::open(&*self.shared.fs, &self.files.dir)?);
        match self.get::<u32>(key::FORMAT)?.filter(|format| !READABLE_FORMATS.contains(format)) {
            None => Ok(()),
            Some(found) => Err(Error::UnknownFormat { path: self.path.clone(), found: found.to_string() }),
        }
    }

    /// Moves a database that cannot be used out of the way, and starts an empty one.
    pub fn set_aside(&mut self) -> Result<()> {
        self.db = None;
        self.shared.fs.rename(&self.path, &self.path.with_extension("redb.damaged")).during("rename", &self.path)?;
        self.open()
    }

    pub fn has_current_format(&mut self) -> Result<bool> {
        Ok(self.get(key::FORMAT)? == Some(FORMAT))
    }

    pub fn stamp_format(changes: &mut Changes) {
        changes.insert(key::FORMAT.to_vec(), Some(encode(&FORMAT)));
    }

    /// One durable transaction. On a full disk it spends the reserve and tries once more.
    pub fn write(&mut self, changes: &Changes) -> Result<()> {
        let (shared, mut is_retry) = (self.shared.clone(), false);
        let written = shared.reserve.spending_if_full(|| {
            if std::mem::replace(&mut is_retry, true) {
                self.open()?;
            }
            self.try_write(changes)
        });
        self.doubt_on_error(written)
    }

    fn try_write(&mut self, changes: &Changes) -> Result<()> {
        self.try_with(|db| {
            let transaction = db.begin_write()?;
            let mut table = transaction.open_table(TABLE)?;
            for (key, value) in changes {
                match value {
                    Some(value) => table.insert(&key[..], &value[..])?,
                    None => table.remove(&key[..])?,
                };
            }
            drop(table);
            Ok(transaction.commit()?)
        })
    }

    /// Notes outside the database how far it has got. Losing the note does no harm.
    pub fn mark(&self, head: &Head) {
        if let Some(Err(error)) = self.mark.as_ref().map(|file| Mark::of(head).write(&**file)) {
            tracing::debug!(dir = %self.files.dir.display(), %error, "cannot write the commit mark");
        }
    }

    /// As with the mark, a failure only leaves an older copy.
    pub fn copy_cursors(&mut self, cursors: &Cursors) {
        match cursors.write(&self.files, Cursors::NAMES[self.copies % Cursors::NAMES.len()]) {
            Ok(()) => self.copies += 1,
            Err(error) => tracing::debug!("the cursors were not copied: {error}"),
        }
    }

    /// Up to `limit` entries under `prefix`, from the key `from` on.
    pub fn scan(&mut self, prefix: &[u8], from: &[u8], limit: usize) -> Result<Vec<Entry>> {
        self.visit(prefix, from, limit, |key, value| (key.to_vec(), value.to_vec()))
    }

    /// All the keys under `prefix`, without it.
    pub fn keys(&mut self, prefix: &[u8]) -> Result<Vec<Vec<u8>>> {
        self.visit(prefix, prefix, usize::MAX, |key, _| key.to_vec())
    }

    pub fn entries(&mut self, prefix: &[u8]) -> Result<Vec<Entry>> {
        self.scan(prefix, prefix, usize::MAX)
    }

    pub fn get_bytes(&mut self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        Ok(self.scan(key, key, 1)?.pop().filter(|(rest, _)| rest.is_empty()).map(|(_, value)| value))
    }

    pub fn get<T: DeserializeOwned>(&mut self, key: &[u8]) -> Result<Option<T>> {
        self.get_bytes(key)?.map(|value| self.decode(&value)).transpose()
    }

    pub fn decode<T: DeserializeOwned>(&self, value: &[u8]) -> Result<T> {
        decode(value).ok_or_else(|| self.damaged("a value does not decode"))
    }

    pub fn damaged(&self, detail: &str) -> Error {
        Error::Damaged { path: self.path.clone(), detail: detail.to_owned() }
    }

    /// Checks every page against its checksum.
    pub fn check(&mut self) -> Result<()> {
        let checked = self.try_with(|db| Ok(db.check_integrity()?));
        let checked = checked.and_then(|sound| sound.then_some(()).ok_or_else(|| self.damaged("it needed repair")));
        self.doubt_on_error(checked)
    }

    /// Gives free pages back to the file system.
    pub fn compact(&mut self) -> Result<()> {
        let compacted = self.try_with(|db| Ok(db.compact(CompactionMode::Balanced).map(drop)?));
        self.doubt_on_error(compacted)
    }

    fn visit<T>(
        &mut self,
        prefix: &[u8],
        from: &[u8],
        limit: usize,
        take: impl Fn(&[u8], &[u8]) -> T,
    ) -> Result<Vec<T>> {
        let found = self.try_with(|db| {
            let table = match db.begin_read()?.open_table(TABLE) {
                Err(redb::TableError::TableDoesNotExist(_)) => return Ok(Vec::new()),
                other => other?,
            };
            let mut found = Vec::new();
            for entry in table.range(from..)?.take(limit) {
                let (key, value) = entry?;
                let Some(rest) = key.value().strip_prefix(prefix) else { break };
                found.push(take(rest, value.value()));
            }
            Ok(found)
        });
        self.doubt_on_error(found)
    }

    fn try_with<T>(&mut self, action: impl FnOnce(&mut Database) -> Result<T, redb::Error>) -> Result<T> {
        let db = self.db.as_mut().ok_or(redb::Error::PreviousIo);
        db.and_then(action).map_err(|error| convert(error, &self.path))
    }

    fn doubt_on_error<T>(&mut self, result: Result<T>) -> Result<T> {
        if result.is_err() {
            self.db = None;
            self.in_doubt.store(true, Ordering::SeqCst);
        }
        result
    }
}

fn convert(error: redb::Error, path: &Path) -> Error {
    let path = path.to_owned();
    match error {
        redb::Error::Io(cause) if !matches!(cause.kind(), ErrorKind::InvalidData | ErrorKind::UnexpectedEof) => {
            Error::Io { action: "update", path, cause }
        }
        redb::Error::Io(_) | redb::Error::Corrupted(_) | redb::Error::UpgradeRequired(_) => {
            Error::Damaged { path, detail: error.to_string() }
        }
        other => Error::Io { action: "update", path, cause: io::Error::other(other.to_string()) },
    }
}

/// The data folder's lock stands in for redb's own.
#[derive(Debug)]
struct Backend {
    file: Arc<dyn File>,
    path: PathBuf,
    bad_blocks: Arc<BadBlocks>,
}

impl redb::StorageBackend for Backend {
    fn len(&self) -> Result<u64, BackendError> {
        Ok(self.file.size()?)
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), BackendError> {
        match self.bad_blocks.attempt(&self.path, || self.file.read_at(out, offset))? {
            Some(read) if read == out.len() => Ok(()),
            Some(_) => Err(io::Error::from(ErrorKind::UnexpectedEof).into()),
            None => Err(io::Error::new(ErrorKind::InvalidData, "the disk cannot read a part of it").into()),
        }
    }

    fn set_len(&self, len: u64) -> Result<(), BackendError> {
        Ok(self.file.set_size(len)?)
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        Ok(self.file.sync()?)
    }

    fn write(&self, offset: u64, data: &[u8]) -> Result<(), BackendError> {
        Ok(self.file.write_at(&[data], offset)?)
    }
}
