//! Which folders make up this host's journal, and whether all of it can be read.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};

/// Where journalctl finds this host's journal.
pub const HOST_FOLDERS: [&str; 2] = ["/run/log/journal", "/var/log/journal"];

/// The folders named after this machine's id. In a container, those that are mounted have the host's id instead.
fn own_folders() -> Vec<PathBuf> {
    let all = HOST_FOLDERS.iter().flat_map(|root| children(root.as_ref()).unwrap_or_default());
    let id = own_id();
    let (own, others): (Vec<_>, _) =
        all.filter(|folder| machine_id(folder).is_some()).partition(|folder| machine_id(folder) == Some(&id));
    if own.is_empty() { others } else { own }
}

fn own_id() -> String {
    fs::read_to_string("/etc/machine-id").unwrap_or_default().trim().to_owned()
}

fn machine_id(folder: &Path) -> Option<&str> {
    folder.file_name()?.to_str().filter(|name| name.len() == 32 && name.bytes().all(|byte| byte.is_ascii_hexdigit()))
}

/// journalctl also reads the folder `remote`, where another host's clock could carry the cursor past our entries.
pub fn matches() -> Vec<String> {
    let mut ids: BTreeSet<_> =
        own_folders().iter().filter_map(|folder| machine_id(folder).map(str::to_owned)).collect();
    // journald may have yet to make its own folder beside those of earlier ids.
    if !ids.is_empty() {
        ids.extend(Some(own_id()).filter(|id| !id.is_empty()));
    }
    ids.iter().map(|id| format!("_MACHINE_ID={id}")).collect()
}

/// journalctl leaves out the files that it may not open, and says nothing. The cursor would pass their entries for good.
pub fn check_access() -> Result<()> {
    let checked = own_folders().iter().try_for_each(|folder| check_files(folder));
    checked.context("the daemon's user needs the group systemd-journal, or the source `local: false`")
}

fn check_files(folder: &Path) -> Result<()> {
    let is_journal =
        |file: &&PathBuf| file.extension().is_some_and(|ending| ending == "journal" || ending == "journal~");
    children(folder)?.iter().filter(is_journal).try_for_each(|file| unless_gone(File::open(file), file).map(drop))
}

fn children(folder: &Path) -> Result<Vec<PathBuf>> {
    Ok(unless_gone(fs::read_dir(folder), folder)?.into_iter().flatten().flatten().map(|child| child.path()).collect())
}

fn unless_gone<T>(opened: io::Result<T>, path: &Path) -> Result<Option<T>> {
    match opened {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        opened => opened.map(Some).with_context(|| format!("cannot open {}", path.display())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_that_cannot_be_opened_fails_the_journal() {
        let folder = tempfile::tempdir().unwrap();
        // Unlike a missing permission, a loop of links stops root too.
        let spoil = |name| std::os::unix::fs::symlink(name, folder.path().join(name)).unwrap();
        spoil("notes.txt");
        check_files(folder.path()).unwrap();
        spoil("system.journal");
        assert!(check_files(folder.path()).unwrap_err().to_string().ends_with("system.journal"));
    }
}
