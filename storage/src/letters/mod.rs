//! Dead letters: compressed groups, stored in bundles, standing on shelves that cursors walk as they walk the log.

pub(crate) mod admin;
pub(crate) mod blob;
pub(crate) mod builder;
pub(crate) mod bundle;
mod files;
pub(crate) mod format_1;
mod read;
pub(crate) mod shelf;
