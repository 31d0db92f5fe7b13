//! A catalog in an SQLite file, laid out as Iceberg's JDBC catalog and pyiceberg's SQL catalog expect.

use std::io::Read;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use flate2::read::GzDecoder;
use iceberg::spec::{
    FormatVersion, Operation, Snapshot, SortOrder, Summary, TableMetadata, TableMetadataBuildResult,
    TableMetadataBuilder,
};
use parking_lot::Mutex;
use rusqlite::{Connection, ErrorCode, OpenFlags, OptionalExtension, params};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Change, NewTable, Outcome, Table, TableName, parse_metadata};
use crate::config::{Anchored, LocalPath};
use crate::destination::iceberg::files::{self, Files};
use crate::destination::iceberg::snapshot;
use crate::store::Location;

/// Short, because a wait for the lock cannot be interrupted by a stop.
const BUSY_TIMEOUT: Duration = Duration::from_secs(2);

const TABLES: &str = "
    CREATE TABLE IF NOT EXISTS iceberg_tables (
        catalog_name VARCHAR(255) NOT NULL,
        table_namespace VARCHAR(255) NOT NULL,
        table_name VARCHAR(255) NOT NULL,
        metadata_location VARCHAR(1000),
        previous_metadata_location VARCHAR(1000),
        iceberg_type VARCHAR(5) DEFAULT 'TABLE',
        PRIMARY KEY (catalog_name, table_namespace, table_name));
    CREATE TABLE IF NOT EXISTS iceberg_namespace_properties (
        catalog_name VARCHAR(255) NOT NULL,
        namespace VARCHAR(255) NOT NULL,
        property_key VARCHAR(255) NOT NULL,
        property_value VARCHAR(1000),
        PRIMARY KEY (catalog_name, namespace, property_key));";

#[derive(Debug, Clone, Deserialize, JsonSchema)]
pub struct EmbeddedConfig {
    /// The folder, or `s3://` URL, under which tables are created.
    pub warehouse: Anchored,
    /// The SQLite file. By default `catalog.db` in the warehouse, which must then be a folder.
    pub database: Option<LocalPath>,
    /// The catalog's name, which readers must be given too.
    #[serde(default = "default_name")]
    pub name: String,
}

fn default_name() -> String {
    "shipq".into()
}

impl EmbeddedConfig {
    pub fn warehouse(&self) -> Result<Location> {
        Location::parse(&self.warehouse.text, &self.warehouse.base)
    }
}

pub struct Embedded {
    database: PathBuf,
    /// The table's primary key in `iceberg_tables`.
    row: [String; 3],
    default_location: String,
    files: Files,
    /// Metadata files never change, so the last one seen need not be read again.
    last: Mutex<Option<Table>>,
}

impl Embedded {
    pub fn new(config: &EmbeddedConfig, table: &TableName, files: Files) -> Result<Self> {
        let warehouse = config.warehouse()?;
        let url = files::url(&warehouse);
        let database = match (&config.database, &warehouse) {
            (Some(path), _) => path.to_path_buf(),
            (None, Location::Local(folder)) => folder.join("catalog.db"),
            (None, _) => bail!("a warehouse on S3 needs `database`, a local path for the catalog's SQLite file"),
        };
        Ok(Embedded {
            database,
            row: [config.name.clone(), table.namespace.join("."), table.name.clone()],
            default_location: format!("{url}/{}/{}", table.namespace.join("/"), table.name),
            files,
            last: Mutex::new(None),
        })
    }

    /// Where a new table goes unless the config says otherwise.
    pub fn default_location(&self) -> &str {
        &self.default_location
    }

    fn with_database<T>(&self, flags: OpenFlags, work: impl FnOnce(&Connection) -> rusqlite::Result<T>) -> Result<T> {
        let run = || {
            let connection = Connection::open_with_flags(&self.database, flags | OpenFlags::SQLITE_OPEN_READ_WRITE)?;
            connection.busy_timeout(BUSY_TIMEOUT)?;
            // FULL leaves the journal's removal unsynced, so a power cut could undo a commit.
            connection.pragma_update(None, "synchronous", "EXTRA")?;
            work(&connection)
        };
        run().with_context(|| format!("cannot use the catalog {}", self.database.display()))
    }

    fn current_file(&self) -> Result<Option<String>> {
        if !self.database.try_exists().with_context(|| format!("cannot look for {}", self.database.display()))? {
            return Ok(None);
        }
        self.with_database(OpenFlags::empty(), |db| {
            if !db.table_exists(None, "iceberg_tables")? {
                return Ok(None);
            }
            let query = "SELECT metadata_location FROM iceberg_tables
                         WHERE catalog_name = ?1 AND table_namespace = ?2 AND table_name = ?3";
            db.query_row(query, self.row.clone(), |row| row.get(0)).optional()
        })
    }

    pub async fn load(&self) -> Result<Option<Table>> {
        let Some(file) = self.current_file()? else { return Ok(None) };
        if let Some(table) = self.last.lock().clone().filter(|table| table.metadata_file.as_ref() == Some(&file)) {
            return Ok(Some(table));
        }
        let mut json = Vec::from(self.files.read(&file).await?);
        if json.starts_with(&[0x1f, 0x8b]) {
            let packed = std::mem::take(&mut json);
            GzDecoder::new(&packed[..]).read_to_end(&mut json).with_context(|| format!("cannot unpack {file}"))?;
        }
        let metadata = parse_metadata(&json).with_context(|| file.clone())?;
        Ok(Some(self.remember(metadata, file)))
    }

    fn remember(&self, metadata: TableMetadata, file: String) -> Table {
        let table =
            Table { metadata: Arc::new(metadata), files: self.files.clone(), token: None, metadata_file: Some(file) };
        self.last.lock().insert(table).clone()
    }

    async fn write(&self, metadata: &TableMetadata, version: u64) -> Result<String> {
        let file = format!("{}/{version:05}-{}.metadata.json", files::metadata_folder(metadata), files::unique_name());
        self.files.write(&file, serde_json::to_vec(metadata)?.into()).await?;
        Ok(file)
    }

    pub async fn create(&self, table: NewTable) -> Result<()> {
        let NewTable { location, schema, spec, properties } = table;
        let location = location.unwrap_or_else(|| self.default_location.clone());
        let unsorted = SortOrder::unsorted_order();
        let builder = TableMetadataBuilder::new(schema, spec, unsorted, location, FormatVersion::V2, properties)?;
        let file = self.write(&builder.build()?.metadata, 0).await?;
        if let Some(folder) = self.database.parent() {
            std::fs::create_dir_all(folder).with_context(|| format!("cannot create {}", folder.display()))?;
        }
        let [catalog, namespace, name] = &self.row;
        let inserted = self.with_database(OpenFlags::SQLITE_OPEN_CREATE, |db| {
            db.execute_batch("BEGIN IMMEDIATE")?;
            db.execute_batch(TABLES)?;
            db.execute(
                "INSERT OR IGNORE INTO iceberg_namespace_properties VALUES (?1, ?2, 'exists', 'true')",
                [catalog, namespace],
            )?;
            let inserted = db.execute(
                "INSERT OR IGNORE INTO iceberg_tables (catalog_name, table_namespace, table_name, metadata_location)
                 VALUES (?1, ?2, ?3, ?4)",
                [catalog, namespace, name, &file],
            )?;
            db.execute_batch("COMMIT").map(|()| inserted)
        })?;
        if inserted == 0 {
            self.files.discard([file]).await;
        }
        Ok(())
    }

    /// Swaps against the exact version that `base` is, which is stricter than any of the change's requirements.
    pub async fn commit(&self, base: &Table, change: Change) -> Outcome {
        let (next, file) = match self.prepare(base, change).await {
            Ok(prepared) => prepared,
            Err(error) => return Outcome::Refused(error),
        };
        match self.swap(base, &file) {
            Ok(true) => {
                let everyones = files::is_set(&next.metadata, "write.metadata.delete-after-commit.enabled");
                let old = next.expired_metadata_logs.into_iter().map(|entry| entry.metadata_file);
                self.files.discard(old.filter(|file| everyones.unwrap_or_else(|| files::is_ours(file)))).await;
                Outcome::Done(self.remember(next.metadata, file))
            }
            Ok(false) => {
                self.files.discard([file]).await;
                Outcome::Conflict
            }
            Err(error) => Outcome::Unknown(error),
        }
    }

    async fn prepare(&self, base: &Table, change: Change) -> Result<(TableMetadataBuildResult, String)> {
        let builder = next_version(base)?;
        let next = change.updates.into_iter().try_fold(builder, |builder, update| update.apply(builder))?.build()?;
        let file = self.write(&next.metadata, base.metadata_file.as_deref().and_then(version).map_or(0, |v| v + 1));
        let file = file.await?;
        Ok((next, file))
    }

    fn swap(&self, base: &Table, file: &str) -> Result<bool> {
        let [catalog, namespace, name] = &self.row;
        let update = "UPDATE iceberg_tables SET metadata_location = ?5, previous_metadata_location = ?4
                      WHERE catalog_name = ?1 AND table_namespace = ?2 AND table_name = ?3 AND metadata_location = ?4";
        self.with_database(OpenFlags::empty(), |db| {
            match db.execute(update, params![catalog, namespace, name, base.metadata_file, file]) {
                Err(error) if error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy) => Ok(false),
                other => other.map(|rows| rows == 1),
            }
        })
    }
}

/// A builder whose result is dated no earlier than `base`, whatever this host's clock says. Every reader refuses
/// metadata that is over a minute older than its predecessor.
fn next_version(base: &Table) -> Result<TableMetadataBuilder> {
    let table = &base.metadata;
    let builder = TableMetadata::clone(table).into_builder(base.metadata_file.clone());
    if table.last_updated_ms() <= snapshot::now_ms() {
        return Ok(builder);
    }
    // The builder takes a time only from a snapshot, so it is shown one that leaves no other trace.
    let id = snapshot::new_id();
    let clock = Snapshot::builder()
        .with_snapshot_id(id)
        .with_sequence_number(table.last_sequence_number())
        .with_timestamp_ms(table.last_updated_ms())
        .with_manifest_list("")
        .with_summary(Summary { operation: Operation::Append, additional_properties: Default::default() })
        .build();
    Ok(builder.add_snapshot(clock)?.remove_snapshots(&[id]))
}

fn version(metadata_file: &str) -> Option<u64> {
    files::file_name(metadata_file).split_once('-')?.0.parse::<u32>().ok().map(u64::from)
}
