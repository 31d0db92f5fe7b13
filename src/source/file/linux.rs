//! The real file system.

use std::fs::{File, FileType, Metadata};
use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::{DirEntryExt, FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat2};
use rustix::process::{Resource, getrlimit};

use super::disk::{Child, Disk, FileId, Handle, Kind, Stat, since_epoch};
use super::track::Rules;

pub fn disk_for(rules: &Rules) -> Arc<dyn Disk> {
    if rules.policy.confined { Arc::new(Confined) } else { Arc::new(Linux) }
}

pub struct Linux;

impl Disk for Linux {
    fn list(&self, folder: &Path) -> io::Result<Vec<Child>> {
        let mut children = Vec::new();
        for entry in std::fs::read_dir(folder)? {
            let entry = entry?;
            // Asking for the type fails only if the entry has just gone.
            if let Ok(file_type) = entry.file_type() {
                children.push(Child { name: entry.file_name(), inode: entry.ino(), kind: kind(file_type) });
            }
        }
        Ok(children)
    }

    fn stat(&self, path: &Path) -> io::Result<Stat> {
        std::fs::metadata(path).map(stat)
    }

    fn resolve(&self, path: &Path) -> io::Result<PathBuf> {
        std::fs::canonicalize(path)
    }

    fn open(&self, path: &Path) -> io::Result<Box<dyn Handle>> {
        Ok(Box::new(open_regular(path)?))
    }
}

/// Refuses anything but a regular file, without blocking.
pub fn open_regular(path: &Path) -> io::Result<File> {
    regular(File::options().read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(path)?)
}

/// For folders that a container writes, where a link could be made to lead to any file of the host.
struct Confined;

const LINK_REFUSED: &str = "it is a symbolic link that could lead out of the container";

impl Confined {
    /// The kernel refuses the links, so none can be put in place between a check and the use.
    fn open_without_links(path: &Path, flags: OFlags) -> io::Result<File> {
        match openat2(CWD, path, flags | OFlags::CLOEXEC, Mode::empty(), ResolveFlags::NO_SYMLINKS) {
            Err(rustix::io::Errno::LOOP) => Err(io::Error::other(LINK_REFUSED)),
            opened => Ok(opened?.into()),
        }
    }
}

impl Disk for Confined {
    fn list(&self, folder: &Path) -> io::Result<Vec<Child>> {
        self.stat(folder).and_then(|_| Linux.list(folder))
    }

    fn stat(&self, path: &Path) -> io::Result<Stat> {
        Self::open_without_links(path, OFlags::PATH)?.metadata().map(stat)
    }

    /// A link may lead to a file in or below its own folder.
    fn resolve(&self, path: &Path) -> io::Result<PathBuf> {
        let target = Some(Linux.resolve(path)?).filter(|target| target.starts_with(path.parent().unwrap_or(path)));
        target.ok_or_else(|| io::Error::other(LINK_REFUSED))
    }

    fn open(&self, path: &Path) -> io::Result<Box<dyn Handle>> {
        Ok(Box::new(regular(Self::open_without_links(path, OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY)?)?))
    }
}

fn regular(file: File) -> io::Result<File> {
    if file.metadata()?.is_file() { Ok(file) } else { Err(io::Error::other("it is not a regular file")) }
}

impl Handle for File {
    fn stat(&self) -> io::Result<Stat> {
        self.metadata().map(stat)
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
        let mut filled = 0;
        while filled < buffer.len() {
            match FileExt::read_at(self, &mut buffer[filled..], offset + filled as u64) {
                Ok(0) => break,
                Ok(count) => filled += count,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(filled)
    }

    /// The kernel grants a read lease only if nobody has the file open for writing. It answers the file's owner and
    /// holders of `CAP_LEASE`. A network file system refuses leases for reasons of its own, so it cannot tell.
    fn has_writer(&self) -> Option<bool> {
        const F_SETSIG: libc::c_int = 10;
        if !rustix::fs::fstatfs(self).is_ok_and(is_local) {
            return None;
        }
        // SAFETY: the descriptor is open for as long as `self` lives, and these commands take a plain integer.
        let control = |command, value: libc::c_int| unsafe { libc::fcntl(self.as_raw_fd(), command, value) } == 0;
        // A writer that opens the file during the lease raises a signal. SIGIO would end us; SIGURG is ignored.
        if !control(F_SETSIG, libc::SIGURG) {
            return None;
        }
        if control(libc::F_SETLEASE, libc::F_RDLCK) {
            control(libc::F_SETLEASE, libc::F_UNLCK);
            return Some(false);
        }
        (io::Error::last_os_error().kind() == io::ErrorKind::WouldBlock).then_some(true)
    }
}

/// Whether this kernel sees every write to the file system, which inotify and leases depend on.
pub fn is_local(system: rustix::fs::StatFs) -> bool {
    const EXT: u32 = 0xef53;
    const XFS: u32 = 0x5846_5342;
    const BTRFS: u32 = 0x9123_683e;
    const TMPFS: u32 = 0x0102_1994;
    const OVERLAY: u32 = 0x794c_7630;
    const ZFS: u32 = 0x2fc1_2fc1;
    const F2FS: u32 = 0xf2f5_2010;
    matches!(system.f_type as u32, EXT | XFS | BTRFS | TMPFS | OVERLAY | ZFS | F2FS)
}

/// The files that this process's standard output and error go to.
pub fn own_files() -> Vec<FileId> {
    let streams = [io::stdout().as_fd().try_clone_to_owned(), io::stderr().as_fd().try_clone_to_owned()];
    let stats = streams.into_iter().filter_map(|stream| File::from(stream.ok()?).metadata().ok());
    stats.map(|metadata| stat(metadata).id).collect()
}

/// How many files one source may keep open and leave descriptors for the rest of the daemon.
pub fn descriptor_budget() -> usize {
    getrlimit(Resource::Nofile).current.map_or(usize::MAX, |limit| (limit / 2).max(1) as usize)
}

fn kind(file_type: FileType) -> Kind {
    match file_type {
        _ if file_type.is_file() => Kind::File,
        _ if file_type.is_dir() => Kind::Folder,
        _ if file_type.is_symlink() => Kind::Link,
        _ => Kind::Special,
    }
}

fn stat(metadata: Metadata) -> Stat {
    Stat {
        id: FileId { device: metadata.dev(), inode: metadata.ino(), born: metadata.created().ok().map(since_epoch) },
        kind: kind(metadata.file_type()),
        size: metadata.len(),
        modified: metadata.modified().map_or(0, since_epoch),
    }
}
