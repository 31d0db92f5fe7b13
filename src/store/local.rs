//! Objects as files: atomic, durable, and safe with several writers on one folder.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::thread;

use anyhow::{Context, ensure};
use bytes::Bytes;
use rustix::fs::{Access, CWD, RenameFlags};
use rustix::io::Errno;
use uuid::Uuid;

use super::location::join_key;
use super::{Entry, HIDDEN_PREFIX, Object, Version};

/// Syncs issued side by side share journal commits and cache flushes.
const SYNC_THREADS: usize = 16;
const SYNCS_WORTH_A_THREAD: usize = 8;

/// Turns "no such file" into `None`.
pub fn found<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

pub(super) fn get(path: &Path) -> io::Result<Option<Object>> {
    Ok(found(fs::read(path))?.map(|bytes| Object { version: version_of(&bytes), bytes: bytes.into() }))
}

fn version_of(bytes: &[u8]) -> Version {
    Version(format!("{:032x}", xxhash_rust::xxh3::xxh3_128(bytes)))
}

/// Shorter than `range` if the file is.
pub(super) fn get_range(path: &Path, range: &Range<u64>) -> io::Result<Bytes> {
    let mut file = File::open(path)?;
    let length = range.end.min(file.metadata()?.len()).saturating_sub(range.start);
    let mut bytes = Vec::with_capacity(length as usize);
    file.seek(SeekFrom::Start(range.start))?;
    file.take(length).read_to_end(&mut bytes)?;
    Ok(bytes.into())
}

pub fn size(path: &Path) -> io::Result<Option<u64>> {
    Ok(found(fs::metadata(path))?.map(|metadata| metadata.len()))
}

pub(super) fn put(root: &Path, path: &Path, bytes: &[u8]) -> io::Result<()> {
    write_through_draft(root, path, bytes, |draft| fs::rename(draft, path).map(|()| true)).map(drop)
}

pub(super) fn put_if(root: &Path, path: &Path, bytes: &[u8], expected: Option<&Version>) -> io::Result<bool> {
    write_through_draft(root, path, bytes, |draft| match expected {
        None => rename_new(draft, path),
        Some(version) => replace_version(draft, path, version),
    })
}

/// Writes and syncs a hidden draft, lets `install` move it to `path`, and syncs the folder if it did.
fn write_through_draft(
    root: &Path,
    path: &Path,
    bytes: &[u8],
    install: impl FnOnce(&Path) -> io::Result<bool>,
) -> io::Result<bool> {
    let folder = path.parent().unwrap_or(root);
    create_folder(folder)?;
    let draft = root.join(format!("{HIDDEN_PREFIX}{}", Uuid::new_v4().simple()));
    let installed = File::create_new(&draft)
        .and_then(|mut file| file.write_all(bytes))
        .and_then(|()| sync(&draft))
        .and_then(|()| install(&draft));
    match installed {
        Ok(true) => sync(folder).map(|()| true),
        other => delete(&draft).and(other),
    }
}

/// Writers take turns by locking the file they mean to replace.
fn replace_version(draft: &Path, path: &Path, expected: &Version) -> io::Result<bool> {
    // NFS grants an exclusive lock only on a file that is open for writing.
    let Some(mut current) = found(File::options().read(true).write(true).open(path))? else { return Ok(false) };
    current.lock()?;
    let locked_inode = current.metadata()?.ino();
    if found(fs::metadata(path))?.is_none_or(|now| now.ino() != locked_inode) {
        return Ok(false);
    }
    let mut bytes = Vec::new();
    current.read_to_end(&mut bytes)?;
    if version_of(&bytes) != *expected {
        return Ok(false);
    }
    fs::rename(draft, path).map(|()| true)
}

/// Renames unless `to` exists, in which case it returns `false`.
pub(super) fn rename_new(from: &Path, to: &Path) -> io::Result<bool> {
    let renamed = match rustix::fs::renameat_with(CWD, from, CWD, to, RenameFlags::NOREPLACE) {
        // NFS lacks the flag; a hard link never replaces either.
        Err(Errno::INVAL | Errno::NOSYS) => fs::hard_link(from, to).and_then(|()| fs::remove_file(from)),
        other => other.map_err(io::Error::from),
    };
    match renamed {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(false),
        other => other.map(|()| true),
    }
}

/// Creates a folder and its missing parents so that they survive a power cut.
pub fn create_folder(folder: &Path) -> io::Result<()> {
    let missing = folder.ancestors().take_while(|path| !path.as_os_str().is_empty() && !path.is_dir()).count();
    if missing > 0 {
        fs::create_dir_all(folder)?;
    }
    sync_all(&folder.ancestors().skip(1).take(missing).map(Path::to_owned).collect::<Vec<_>>())
}

/// Syncs a file or a folder.
#[track_caller]
pub fn sync(path: &Path) -> io::Result<()> {
    sync_all(&[path.to_owned()])
}

/// Every sync outside the queue is made here. `tools/power-cuts` tells them apart by the line that is logged.
#[track_caller]
pub fn sync_all(paths: &[PathBuf]) -> io::Result<()> {
    let site = std::panic::Location::caller();
    let sync_one = |path: &PathBuf| {
        tracing::trace!("{site} syncs {}", path.display());
        File::open(if path.as_os_str().is_empty() { Path::new(".") } else { path })?.sync_all()
    };
    let sync_each = |paths: &[PathBuf]| paths.iter().try_for_each(sync_one);
    if paths.len() <= SYNCS_WORTH_A_THREAD {
        return sync_each(paths);
    }
    let share = paths.len().div_ceil(SYNC_THREADS).max(SYNCS_WORTH_A_THREAD);
    thread::scope(|scope| {
        let threads: Vec<_> = paths.chunks(share).map(|paths| scope.spawn(move || sync_each(paths))).collect();
        threads.into_iter().try_for_each(|thread| thread.join().expect("syncing does not panic"))
    })
}

/// The names and metadata in a folder, without the store's own files or those that vanish meanwhile.
fn children(folder: &Path) -> io::Result<Vec<(String, fs::Metadata)>> {
    let mut children = Vec::new();
    for entry in found(fs::read_dir(folder))?.into_iter().flatten() {
        let entry = entry?;
        if let Ok(name) = entry.file_name().into_string()
            && !name.starts_with(HIDDEN_PREFIX)
            && let Some(metadata) = found(entry.metadata())?
        {
            children.push((name, metadata));
        }
    }
    Ok(children)
}

pub(super) fn list(root: &Path) -> io::Result<Vec<Entry>> {
    let mut entries = Vec::new();
    let mut folders = vec![String::new()];
    while let Some(folder) = folders.pop() {
        for (name, metadata) in children(&root.join(&folder))? {
            let key = join_key(&folder, &name);
            if metadata.is_dir() {
                folders.push(key);
            } else if metadata.is_file() {
                entries.push(Entry { key, size: metadata.len(), modified: metadata.modified()? });
            }
        }
    }
    Ok(entries)
}

pub(super) fn folders(folder: &Path) -> io::Result<Vec<String>> {
    Ok(children(folder)?.into_iter().filter(|(_, metadata)| metadata.is_dir()).map(|(name, _)| name).collect())
}

pub fn delete(path: &Path) -> io::Result<()> {
    found(fs::remove_file(path)).map(drop)
}

pub(super) fn delete_folder(path: &Path) -> io::Result<()> {
    found(fs::remove_dir_all(path)).map(drop)
}

/// The root may not exist yet; then its nearest parent must let us create it.
pub(super) fn check(root: &Path) -> anyhow::Result<()> {
    let existing = root.ancestors().find(|path| path.exists()).unwrap_or(root);
    ensure!(existing.is_dir(), "{} is not a folder", existing.display());
    rustix::fs::access(existing, Access::WRITE_OK | Access::EXEC_OK)
        .with_context(|| format!("{} is not writable", existing.display()))
}
