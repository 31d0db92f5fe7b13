//! The journal files that one item of `paths` stands for.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Error, Result, anyhow};

use super::header::{self, Header};
use crate::source::file::linux::Linux;
use crate::source::file::notice::Notices;
use crate::source::file::select::{Glob, Listing, Selection};

/// What a look at a path has found.
#[derive(Default)]
pub struct Shelf {
    pub files: Vec<(PathBuf, Header)>,
    /// Files that weren't opened, because nothing more is to come of them.
    pub finished: Vec<PathBuf>,
    pub error: Option<Error>,
    /// It may have files that could not be seen.
    pub is_partial: bool,
}

impl Shelf {
    /// Adds the folders in which a change can matter to `watched`.
    pub fn look(path: &Path, is_finished: impl Fn(&Path) -> bool, watched: &mut Listing) -> Self {
        let (mut shelf, mut notices) = (Self::default(), Notices::default());
        let paths = globs(path).unwrap_or_else(|error| {
            shelf.fail(error, true);
            Vec::new()
        });
        let listing = Selection { paths, ..Selection::default() }.list(&Linux, std::iter::empty(), &mut notices);
        for notice in notices.fresh {
            shelf.fail(anyhow!("{}: {}", notice.path.display(), notice.message), true);
        }
        watched.folders.extend(listing.folders);
        for (file, _) in listing.files.into_iter().filter(|(_, entry)| entry.selected) {
            if is_finished(&file) {
                shelf.finished.push(file);
                continue;
            }
            match header::open(&file) {
                Ok(opened) => shelf.files.extend(opened.map(|(_, header)| (file, header))),
                Err(error) => {
                    let hides_entries = error.kind() != ErrorKind::InvalidData;
                    shelf.fail(Error::new(error).context(file.display().to_string()), hides_entries);
                }
            }
        }
        if shelf.files.is_empty() && shelf.finished.is_empty() && !path.exists() {
            shelf.fail(rustix::io::Errno::NOENT.into(), false);
        }
        shelf
    }

    pub fn fail(&mut self, error: Error, hides_entries: bool) {
        self.error.get_or_insert(error);
        self.is_partial |= hides_entries;
    }
}

/// A folder stands for its files and those of the machines in it, and a file for its archives too.
fn globs(path: &Path) -> Result<Vec<Glob>> {
    let path = std::path::absolute(path)?;
    let (base, texts) = if path.is_dir() {
        (path.as_path(), vec!["*.journal{,~}".to_owned(), format!("{}/*.journal{{,~}}", "[0-9a-f]".repeat(32))])
    } else {
        let literal = path.parent().zip(path.file_name().and_then(|name| name.to_str())).filter(|_| path.exists());
        let (base, text) = match literal {
            Some((folder, name)) => (folder, globset::escape(name)),
            None => (Path::new("/"), path.to_str().context("the path is not UTF-8")?.to_owned()),
        };
        let archives = text.strip_suffix(".journal").map(|stem| format!("{stem}@*.journal{{,~}}"));
        (base, [text].into_iter().chain(archives).collect())
    };
    texts.iter().map(|text| Glob::new(base, text).map_err(Error::msg)).collect()
}
