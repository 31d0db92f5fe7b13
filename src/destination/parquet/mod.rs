//! The `parquet` destination: a Hive-partitioned folder of Parquet files, local or on S3.

mod folders;
mod period;
mod retention;
mod schema_file;
mod search;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use schemars::JsonSchema;
use serde::Deserialize;

use self::folders::Folders;
use self::schema_file::SchemaFile;
pub use self::search::Address;
use super::{BatchLimits, Build, Context};
use crate::config::{Anchored, Both};
use crate::deliver::{Abandoned, Batch, Destination};
use crate::store::{Location, Plan, S3Options, Store};
use crate::table::{Table, TableConfig, Target};

const EXTENSION: &str = ".parquet";

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(try_from = "Both<Place, TableConfig>")]
#[schemars(with = "Both<Place, TableConfig>", inline)]
pub struct Config {
    pub address: Address,
    table: TableConfig,
    folders: Arc<Folders>,
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
struct Place {
    /// A folder, or `s3://bucket/prefix`.
    path: Anchored,
    #[serde(default)]
    s3: S3Options,
}

impl TryFrom<Both<Place, TableConfig>> for Config {
    type Error = anyhow::Error;

    fn try_from(Both(place, table): Both<Place, TableConfig>) -> Result<Self> {
        table.validate(true)?;
        let location = Location::parse(&place.path.text, &place.path.base)?;
        let folders = Arc::new(Folders::new(&table.partition, location.max_key_bytes())?);
        ensure!(
            table.retention.is_none() || period::is_chronological(&table.partition),
            "`retention` needs partitions by time, in a format with the full year and no unit skipped, such as %Y-%m-%d"
        );
        let time_column = table.time_column().map(String::from);
        Ok(Self { address: Address { location, s3: place.s3, time_column }, table, folders })
    }
}

impl Build for Config {
    fn build(&self, cx: &Context) -> Result<Box<dyn Destination>> {
        let table = Table::new(&self.table, cx)?;
        Ok(Box::new(Parquet { config: self.clone(), store: self.address.store(), table, cx: cx.clone() }))
    }

    fn target(&self) -> String {
        self.address.location.to_string()
    }

    fn default_batch(&self) -> BatchLimits {
        BatchLimits::FILES
    }

    fn table(&self) -> Option<&TableConfig> {
        Some(&self.table)
    }

    fn local_folder(&self) -> Option<PathBuf> {
        match &self.address.location {
            Location::Local(folder) => Some(folder.clone()),
            Location::S3 { .. } => None,
        }
    }
}

struct Parquet {
    config: Config,
    store: Store,
    table: Table,
    cx: Context,
}

impl Destination for Parquet {
    fn stage(&mut self, batch: &mut Batch) -> Result<Vec<u8>> {
        let (stop, partition) = (&self.cx.stop, &self.config.table.partition);
        let staging = self.store.stage(&self.cx.work_dir)?;
        crate::search::note::write(&self.cx.work_dir, &self.config.address)?;
        let mut schema = stop.block_on(SchemaFile::load(&self.store))??;
        let columns = schema.columns();
        let (partitioner, scratch) = (self.config.folders.clone(), staging.scratch()?);
        let target = Target { is_new: columns.is_empty(), columns, partitioner, scratch };
        let mut encoded = self.table.encode(batch, target, |new| {
            stop.block_on(schema.extend(&self.store, new, partition))??;
            Ok(schema.columns())
        })?;

        let name = format!("part-{:032x}{EXTENSION}", batch.id());
        if !encoded.is_empty() {
            // The partitioning can be new although no column is.
            stop.block_on(schema.extend(&self.store, &[], partition))??;
        }
        while let Some(file) = encoded.next_file() {
            stop.check()?;
            let mut staged = staging.create(&self.config.folders.key(&file.partition, &name))?;
            file.write(&mut staged)?;
            staging.keep(staged);
        }
        Ok(staging.seal()?.to_bytes())
    }

    fn publish(&mut self, _: &mut Batch, plan: &[u8]) -> Result<()> {
        self.cx.stop.block_on(self.store.publish(&Plan::from_bytes(plan)?))?
    }

    fn abandon(&mut self, _: &mut Batch, plan: &[u8], _: &str) -> Result<Abandoned> {
        self.cx.stop.block_on(self.store.abandon(&Plan::from_bytes(plan)?))??;
        Ok(Abandoned::Withdrawn)
    }

    fn maintain(&mut self) -> Result<Option<Duration>> {
        let Some(age) = self.config.table.retention else { return Ok(None) };
        let before_us = crate::host::now_us() - age.micros();
        self.cx.stop.block_on(retention::delete_before(&self.store, &self.config.table.partition, before_us))??;
        Ok(Some(age.0.clamp(Duration::from_secs(60), Duration::from_secs(3600))))
    }

    fn check(&mut self) -> Result<()> {
        self.cx.stop.block_on(async {
            self.store.check().await?;
            SchemaFile::load(&self.store).await.map(drop)
        })?
    }
}

/// Whether a key names a file of the table. Like other readers, this skips what starts with `_` or `.`.
fn is_data_file(key: &str) -> bool {
    key.ends_with(EXTENSION) && !key.split('/').any(|name| name.starts_with(['_', '.']))
}
