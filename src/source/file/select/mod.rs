//! Which files a source reads.

mod glob;
mod walk;

use std::path::{Path, PathBuf};

pub use glob::{Glob, GlobText};
pub use walk::{Entry, Listing};

use super::disk::FileId;
use crate::pattern::Pattern;

#[derive(Debug, Clone, Default)]
pub struct Selection {
    pub paths: Vec<Glob>,
    pub exclude: Vec<Glob>,
    pub name_match: Option<Pattern>,
    pub name_exclude: Option<Pattern>,
    /// Selected whatever the other rules say.
    pub live_file: Option<Glob>,
    /// Nothing in them is selected for being there, but a change in them is worth a scan.
    pub watched_folders: Vec<PathBuf>,
    pub own_folders: Vec<PathBuf>,
    pub own_files: Vec<FileId>,
}

impl Selection {
    pub fn selects(&self, path: &Path) -> bool {
        let reaches = |glob: &Glob| {
            let mut entered = path.ancestors().skip(1).take_while(|&folder| folder != glob.root);
            glob.is_match(path) && !entered.any(|folder| self.excludes(folder))
        };
        self.is_live_file(path) || (self.paths.iter().any(reaches) && self.allows(path))
    }

    pub fn is_live_file(&self, path: &Path) -> bool {
        self.live_file.as_ref().is_some_and(|live| live.is_match_anywhere(path))
    }

    fn excludes(&self, path: &Path) -> bool {
        self.exclude.iter().any(|glob| glob.is_match_anywhere(path))
    }

    /// Whether the rules other than `paths` let the file through.
    pub fn allows(&self, path: &Path) -> bool {
        let name = path.file_name().unwrap_or_default().as_encoded_bytes();
        self.name_match.as_ref().is_none_or(|pattern| pattern.is_match_bytes(name))
            && !self.name_exclude.as_ref().is_some_and(|pattern| pattern.is_match_bytes(name))
            && !self.excludes(path)
    }
}
