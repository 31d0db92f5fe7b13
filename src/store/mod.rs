//! The object store behind `parquet`, `archive` and `iceberg`: a local folder or an S3 prefix.
//!
//! Batches go through [`Store::stage`] and [`Store::publish`]; small metadata objects are read and written directly.
//! Keys are `/`-separated and relative to the store's root. Local I/O runs inline in the async methods, so that
//! nothing goes on in the background once the caller has stopped.

pub(crate) mod local;
mod location;
mod plan;
mod publish;
mod s3;
mod staged_file;
mod staging;
#[cfg(test)]
mod tests;

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Once};
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use aws_credential_types::provider::SharedCredentialsProvider;
use bytes::Bytes;

pub use location::{Location, MAX_KEY_BYTES, MAX_NAME_BYTES};
pub use plan::{Plan, PlannedFile};
pub use s3::S3Options;
pub use staged_file::StagedFile;
pub use staging::Staging;

/// Starts the name of everything the store keeps for itself in a local root.
const HIDDEN_PREFIX: &str = ".shipq-";

/// An object's content, with the version to pass to [`Store::put_if`].
#[derive(Debug, Clone)]
pub struct Object {
    pub bytes: Bytes,
    pub version: Version,
}

/// Identifies one content of an object: an ETag, or a hash of a local file.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Version(String);

/// One object of a listing.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Entry {
    pub key: String,
    pub size: u64,
    pub modified: SystemTime,
}

/// A root to read and write objects under. Cheap to clone; clones share one lazily created S3 client.
#[derive(Debug, Clone)]
pub struct Store {
    location: Location,
    s3: Arc<s3::Connection>,
    /// A root can hold very many files, so it is searched for other writers' old staging only once.
    orphan_search: Arc<Once>,
}

/// Where one key lives.
enum Target<'a> {
    File { root: &'a Path, path: PathBuf },
    Remote(s3::Remote<'a>),
}

impl Store {
    /// Does no I/O: the folder is created, and credentials are looked up, on first use.
    pub fn new(location: Location, options: S3Options) -> Self {
        Self { location, s3: Arc::new(s3::Connection::new(options, None)), orphan_search: Arc::new(Once::new()) }
    }

    /// Signs with these credentials in place of the standard chain.
    #[must_use]
    pub fn with_credentials(self, credentials: SharedCredentialsProvider) -> Self {
        let s3 = Arc::new(s3::Connection::new(self.s3.options().clone(), Some(credentials)));
        Self { s3, ..self }
    }

    /// Another root, reached through the same client.
    #[must_use]
    pub fn at(&self, location: Location) -> Self {
        Self { location, s3: Arc::clone(&self.s3), orphan_search: Arc::new(Once::new()) }
    }

    pub fn location(&self) -> &Location {
        &self.location
    }

    /// The absolute path or `s3://` URL of a key.
    pub fn url(&self, key: &str) -> String {
        self.location.join(key).to_string()
    }

    pub async fn get(&self, key: &str) -> Result<Option<Object>> {
        match self.object(key)? {
            Target::File { path, .. } => local::get(&path).map_err(anyhow::Error::from),
            Target::Remote(remote) => remote.get().await,
        }
        .with_context(|| self.cannot("read", key))
    }

    /// Exactly the bytes of `range`, or an error.
    pub async fn get_range(&self, key: &str, range: Range<u64>) -> Result<Bytes> {
        if range.is_empty() {
            return Ok(Bytes::new());
        }
        let bytes = match self.object(key)? {
            Target::File { path, .. } => local::get_range(&path, &range).map_err(anyhow::Error::from),
            Target::Remote(remote) => remote.get_range(&range).await,
        }
        .with_context(|| self.cannot("read", key))?;
        ensure!(bytes.len() as u64 == range.end - range.start, "{} ends before byte {}", self.url(key), range.end);
        Ok(bytes)
    }

    /// `None` if there is no such object.
    pub async fn size(&self, key: &str) -> Result<Option<u64>> {
        match self.object(key)? {
            Target::File { path, .. } => local::size(&path).map_err(anyhow::Error::from),
            Target::Remote(remote) => remote.size().await,
        }
        .with_context(|| self.cannot("look up", key))
    }

    /// Creates or replaces an object, atomically and durably.
    pub async fn put(&self, key: &str, bytes: Bytes) -> Result<()> {
        match self.object(key)? {
            Target::File { root, path } => local::put(root, &path, &bytes).map_err(anyhow::Error::from),
            Target::Remote(remote) => remote.put(bytes).await,
        }
        .with_context(|| self.cannot("write", key))
    }

    /// Writes only if the object still has the `expected` version, or with `None` if it doesn't exist.
    ///
    /// After `false`, read the object again: it may hold this very write, if a reply was lost and the request repeated.
    pub async fn put_if(&self, key: &str, bytes: Bytes, expected: Option<&Version>) -> Result<bool> {
        match self.object(key)? {
            Target::File { root, path } => local::put_if(root, &path, &bytes, expected).map_err(anyhow::Error::from),
            Target::Remote(remote) => remote.put_if(bytes, expected).await,
        }
        .with_context(|| self.cannot("write", key))
    }

    /// Every object under `folder` (`""` for the root), at any depth, in key order.
    pub async fn list(&self, folder: &str) -> Result<Vec<Entry>> {
        let folder = folder.trim_end_matches('/');
        let mut entries = match self.folder(folder)? {
            Target::File { path, .. } => local::list(&path).map_err(anyhow::Error::from),
            Target::Remote(remote) => remote.list().await,
        }
        .with_context(|| self.cannot("list", folder))?;
        for entry in &mut entries {
            entry.key = location::join_key(folder, &entry.key);
        }
        entries.sort_unstable_by(|a, b| a.key.cmp(&b.key));
        Ok(entries)
    }

    /// The names of the folders directly under `folder`, in order.
    pub async fn folders(&self, folder: &str) -> Result<Vec<String>> {
        let mut names = match self.folder(folder.trim_end_matches('/'))? {
            Target::File { path, .. } => local::folders(&path).map_err(anyhow::Error::from),
            Target::Remote(remote) => remote.folders().await,
        }
        .with_context(|| self.cannot("list", folder))?;
        names.sort_unstable();
        Ok(names)
    }

    /// Succeeds if the object is already gone.
    pub async fn delete(&self, key: &str) -> Result<()> {
        match self.object(key)? {
            Target::File { path, .. } => local::delete(&path).map_err(anyhow::Error::from),
            Target::Remote(remote) => remote.delete().await,
        }
        .with_context(|| self.cannot("delete", key))
    }

    /// Deletes a folder and all it holds. The root itself is refused.
    pub async fn delete_folder(&self, folder: &str) -> Result<()> {
        match self.object(folder.trim_end_matches('/'))? {
            Target::File { path, .. } => local::delete_folder(&path).map_err(anyhow::Error::from),
            Target::Remote(remote) => remote.delete_folder().await,
        }
        .with_context(|| self.cannot("delete", folder))
    }

    /// Tests that objects can be written here, and leaves nothing behind.
    pub async fn check(&self) -> Result<()> {
        match self.object(".shipq-check")? {
            Target::File { root, .. } => local::check(root),
            Target::Remote(remote) => remote.check().await,
        }
        .with_context(|| self.cannot("write to", ""))
    }

    fn object(&self, key: &str) -> Result<Target<'_>> {
        location::check_key(key)?;
        Ok(self.target(key))
    }

    fn folder(&self, key: &str) -> Result<Target<'_>> {
        if key.is_empty() { Ok(self.target(key)) } else { self.object(key) }
    }

    fn target(&self, key: &str) -> Target<'_> {
        match &self.location {
            Location::Local(root) => Target::File { root, path: root.join(key) },
            Location::S3 { bucket, prefix } => Target::Remote(self.s3.remote(bucket, prefix, key)),
        }
    }

    fn cannot(&self, verb: &str, key: &str) -> String {
        format!("cannot {verb} {}", self.url(key))
    }
}
