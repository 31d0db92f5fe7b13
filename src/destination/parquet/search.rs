//! Finding a folder again, and choosing the files in it that a search must open.

use std::path::Path;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::schema_file::SchemaFile;
use super::{folders, is_data_file, period};
use crate::search::{PathValue, Query, Search, note};
use crate::stop::runtime;
use crate::store::{Entry, Location, S3Options, Store};
use crate::table::{PartitionBy, PartitionConfig};

/// All that it takes to read a folder back.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Address {
    pub location: Location,
    pub s3: S3Options,
    /// By default `_time`.
    pub time_column: Option<String>,
}

impl Address {
    pub(super) fn store(&self) -> Store {
        Store::new(self.location.clone(), self.s3.clone())
    }

    pub fn noted_in(work_dir: &Path) -> Option<Self> {
        serde_json::from_str(&note::read(work_dir)?).ok()
    }

    /// Gives `search` the rows of the files that can hold a match.
    pub fn search(&self, search: &mut Search) -> Result<()> {
        let store = self.store();
        self.time_column.iter().for_each(|name| search.set_time_column(name));
        // Without the schema file nothing is missed, only more is read.
        let partition = runtime().block_on(SchemaFile::load(&store)).ok().and_then(|schema| schema.time_partitioning());
        let time_level = partition.as_ref().and_then(PartitionConfig::time_column);
        for file in runtime().block_on(list(&store, partition.as_ref(), search.query()))? {
            let levels =
                file.key.rsplit_once('/').map_or("", |(folder, _)| folder).split('/').filter_map(folders::parse);
            let path: Vec<_> =
                levels.map(|(name, value)| PathValue { name, value, is_time: Some(name) == time_level }).collect();
            match search.scan_file(&store, &file, &path) {
                Ok(flow) if flow.is_break() => break,
                Ok(_) => {}
                // Retention got there first.
                Err(_) if runtime().block_on(store.size(&file.key))?.is_none() => {}
                Err(error) => search.pass_over(&store.url(&file.key), error)?,
            }
        }
        search.finish()
    }
}

/// The files, less those in the folders of other times.
async fn list(store: &Store, partition: Option<&PartitionConfig>, query: &Query) -> Result<Vec<Entry>> {
    let tells_time =
        |partition: &&PartitionConfig| partition.by == PartitionBy::Time && period::is_chronological(partition);
    let mut files = Vec::new();
    if let Some(partition) = partition.filter(|_| query.is_timed()).filter(tells_time) {
        for folder in store.folders("").await? {
            if period::of_folder(partition, &folder).is_none_or(|period| query.overlaps(period.start, period.end - 1)) {
                files.append(&mut store.list(&folder).await?);
            }
        }
    } else {
        files = store.list("").await?;
    }
    // Its folder also has files that compaction has replaced, and rows that are deleted or not yet committed.
    let is_iceberg = files.iter().any(|file| file.key.ends_with(".metadata.json"));
    ensure!(!is_iceberg, "{} holds an Iceberg table; search it with -c FILE or --data-dir DIR", store.location());
    files.retain(|file| is_data_file(&file.key));
    Ok(files)
}
