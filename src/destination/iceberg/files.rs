//! A table's files, reached by the absolute locations that Iceberg's metadata holds, and the names we give them.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use aws_credential_types::Credentials;
use aws_credential_types::provider::SharedCredentialsProvider;
use bytes::Bytes;
use futures::StreamExt;
use iceberg::spec::TableMetadata;
use parking_lot::Mutex;
use uuid::Uuid;

use crate::store::{Location, S3Options, Store};

/// "shpq" in hex. It starts the UUID in every name that we make up, which tells our files from other engines' while
/// keeping to the patterns that catalogs and readers expect.
const MARK: &str = "73687071-";
const PARALLEL_DELETES: usize = 16;

pub fn unique_name() -> String {
    format!("{MARK}{}", &Uuid::new_v4().to_string()[MARK.len()..])
}

pub fn file_name(location: &str) -> &str {
    location.rsplit('/').next().unwrap_or(location)
}

pub fn is_ours(location: &str) -> bool {
    file_name(location).contains(MARK)
}

/// A location as Iceberg's metadata spells it.
pub fn url(location: &Location) -> String {
    match location {
        Location::Local(_) => format!("file://{location}"),
        Location::S3 { .. } => location.to_string(),
    }
}

fn parse(url: &str) -> Result<Location> {
    Location::parse(url, Path::new("/"))
}

pub fn is_inside(folder: &str, location: &str) -> bool {
    let key = parse(folder).ok().zip(parse(location).ok()).and_then(|(folder, file)| folder.key_of(&file));
    key.is_some_and(|key| key.split('/').all(|part| part != ".."))
}

pub fn data_folder(table: &TableMetadata) -> String {
    folder_of(table, "data")
}

pub fn metadata_folder(table: &TableMetadata) -> String {
    folder_of(table, "metadata")
}

fn folder_of(table: &TableMetadata, kind: &str) -> String {
    let path = table.properties().get(&format!("write.{kind}.path")).map(|path| path.trim_end_matches('/'));
    match path.filter(|path| !path.is_empty()).unwrap_or(kind) {
        path if path.starts_with('/') || url::Url::parse(path).is_ok() => path.to_owned(),
        relative => format!("{}/{relative}", table.location()),
    }
}

/// A boolean table property, if the table has it.
pub fn is_set(table: &TableMetadata, property: &str) -> Option<bool> {
    table.properties().get(property).map(|value| value.eq_ignore_ascii_case("true"))
}

/// The item with the longest prefix of what is in `folder`.
pub fn most_specific<'a, T>(items: impl Iterator<Item = (&'a String, T)>, folder: &str) -> Option<T> {
    let plain = |url: &str| url.replacen("s3a://", "s3://", 1).replacen("s3n://", "s3://", 1);
    let folder = plain(folder) + "/";
    let items = items.map(|(prefix, item)| (plain(prefix), item)).filter(|(prefix, _)| folder.starts_with(prefix));
    items.max_by_key(|(prefix, _)| prefix.len()).map(|(_, item)| item)
}

/// What a REST catalog says about reaching the locations that start with `prefix`. The config's options come first.
#[derive(Clone, PartialEq)]
pub struct Access {
    pub prefix: String,
    pub options: S3Options,
    pub keys: Option<Credentials>,
}

type Granted = Arc<[(Access, Store)]>;

/// The S3 client's futures are boxed: nested in ours, they would overflow a thread's stack in debug builds.
#[derive(Clone)]
pub struct Files {
    store: Store,
    options: S3Options,
    granted: Granted,
    /// What the catalog granted last, to any clone: making a client is slow.
    last_granted: Arc<Mutex<Granted>>,
}

impl Files {
    pub fn new(options: S3Options) -> Self {
        let store = Store::new(Location::Local("/".into()), options.clone());
        Files { store, options, granted: Arc::default(), last_granted: Arc::default() }
    }

    /// The same files, reached as a catalog says.
    pub fn with_access(&self, accesses: Vec<Access>) -> Self {
        let mut last = self.last_granted.lock();
        let connect = |access: Access| {
            let known = last.iter().find(|(known, _)| *known == access).cloned();
            known.unwrap_or_else(|| (access.clone(), self.connect(access)))
        };
        let granted: Granted = accesses.into_iter().map(connect).collect();
        *last = granted.clone();
        Files { granted, ..self.clone() }
    }

    fn connect(&self, Access { options: theirs, keys, .. }: Access) -> Store {
        let ours = self.options.clone();
        let options = S3Options {
            endpoint: ours.endpoint.or(theirs.endpoint),
            region: ours.region.or(theirs.region),
            path_style: ours.path_style.or(theirs.path_style),
        };
        let store = Store::new(self.store.location().clone(), options);
        keys.into_iter().map(SharedCredentialsProvider::new).fold(store, Store::with_credentials)
    }

    pub fn at(&self, folder: &Location) -> Store {
        let granted = most_specific(self.granted.iter().map(|(access, store)| (&access.prefix, store)), &url(folder));
        granted.unwrap_or(&self.store).at(folder.clone())
    }

    pub fn folder(&self, url: &str) -> Result<Store> {
        Ok(self.at(&parse(url)?))
    }

    /// The file's folder, and its name there.
    pub fn object(&self, location: &str) -> Result<(Store, String)> {
        let (folder, name) = parse(location)?.split().with_context(|| format!("{location} does not name a file"))?;
        Ok((self.at(&folder), name))
    }

    pub async fn read(&self, location: &str) -> Result<Bytes> {
        let (store, name) = self.object(location)?;
        Ok(Box::pin(store.get(&name)).await?.with_context(|| format!("the table's file {location} is missing"))?.bytes)
    }

    pub async fn write(&self, location: &str, bytes: Bytes) -> Result<()> {
        let (store, name) = self.object(location)?;
        Box::pin(store.put(&name, bytes)).await
    }

    /// Deletes all that it can, and returns the first failure.
    pub async fn delete(&self, locations: impl IntoIterator<Item = String>) -> Result<()> {
        let deletes = futures::stream::iter(locations).map(|location| async move {
            let (store, name) = self.object(&location)?;
            Box::pin(store.delete(&name)).await
        });
        deletes.buffer_unordered(PARALLEL_DELETES).fold(Ok(()), async |all: Result<()>, one| all.and(one)).await
    }

    /// Deletes files that nothing refers to. Failing only wastes space.
    pub async fn discard(&self, locations: impl IntoIterator<Item = String>) {
        if let Err(error) = self.delete(locations).await {
            tracing::warn!("an unused file stays behind: {error:#}");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn our_names_are_uuids_that_we_recognise() {
        assert!(Uuid::parse_str(&unique_name()).is_ok());
        assert!(is_ours(&format!("s3://b/t/metadata/snap-1-1-{}.avro", unique_name())));
        assert!(!is_ours(&format!("s3://b/{}/00000-0-data.parquet", unique_name())));
    }

    #[test]
    fn inside_means_under_the_folder_however_it_is_spelled() {
        assert!(is_inside("file:///lake/t", "file:/lake/t/data/a.parquet"));
        assert!(is_inside("s3://b/t", "s3a://b/t/data/a.parquet"));
        for outside in ["/lake/t2/a.parquet", "/lake/t/../u/a.parquet", "s3://lake/t/a.parquet"] {
            assert!(!is_inside("/lake/t", outside), "{outside}");
        }
    }
}
