//! Under `sudo`, what is created belongs to the data folder's owner, so that the service can still use it.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

const CAP_DAC_OVERRIDE: libc::c_ulong = 1;
const SECBIT_NO_SETUID_FIXUP: libc::c_ulong = 1 << 2;

/// While it lives, the file operations of this thread, and of those it starts, are those of the folder's owner.
pub struct AsOwner;

impl AsOwner {
    /// `None` unless root is at work in someone else's folder.
    pub fn of(folder: &Path) -> Option<Self> {
        let (user, group) = other_owner(folder)?;
        set_file_identity(user, group);
        Some(Self)
    }

    /// For the rest of the process, which has no other thread yet. Root keeps its right to read and write anywhere.
    ///
    /// A root that lacks that right gets at root's logs only by owning them, so it stays root.
    pub fn for_good(folder: &Path) {
        // SAFETY: these two options take a number, and concern only this thread's credentials.
        let control = |option, value: libc::c_ulong| unsafe { libc::prctl(option, value) };
        if other_owner(folder).is_some()
            && control(libc::PR_CAPBSET_READ, CAP_DAC_OVERRIDE) == 1
            && control(libc::PR_SET_SECUREBITS, SECBIT_NO_SETUID_FIXUP) == 0
        {
            std::mem::forget(Self::of(folder));
        }
    }
}

impl Drop for AsOwner {
    fn drop(&mut self) {
        set_file_identity(0, rustix::process::getegid().as_raw());
    }
}

fn other_owner(folder: &Path) -> Option<(u32, u32)> {
    let owner = folder.metadata().ok().filter(|owner| owner.uid() != 0 && rustix::process::geteuid().is_root())?;
    Some((owner.uid(), owner.gid()))
}

fn set_file_identity(user: u32, group: u32) {
    // SAFETY: both calls take a number and change only this thread's credentials.
    unsafe {
        libc::setfsgid(group);
        libc::setfsuid(user);
    }
}
