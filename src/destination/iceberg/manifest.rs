//! Manifests and manifest lists: encoding them, and reading them through a bounded cache.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Context, Result};
use bytes::Bytes;
use iceberg::io::FileIO;
use iceberg::spec::{
    DataFile, FieldSummary, FormatVersion, Manifest, ManifestContentType, ManifestEntry, ManifestFile, ManifestList,
    ManifestListWriter, ManifestStatus, ManifestWriter, ManifestWriterBuilder, Snapshot, Struct, TableMetadata,
    UNASSIGNED_SEQUENCE_NUMBER,
};
use parking_lot::Mutex;

use super::catalog::Table;
use super::snapshot::Tally;
use super::{files, promote};

/// About 4 MB for each of the two caches.
const CACHED_ITEMS: usize = 10_000;
const IN_MEMORY: &str = "memory:/file";

/// A manifest being written. It is built in memory, so that storage is reached only through our own client.
pub struct NewManifest {
    memory: FileIO,
    pub writer: ManifestWriter,
}

impl NewManifest {
    pub fn new(table: &TableMetadata, spec_id: i32, snapshot_id: i64) -> Result<Self> {
        let spec = table.partition_spec_by_id(spec_id).with_context(|| format!("no partition spec {spec_id}"))?;
        let memory = FileIO::new_with_memory();
        let (output, schema) = (memory.new_output(IN_MEMORY)?, table.current_schema().clone());
        let builder = ManifestWriterBuilder::new(output, Some(snapshot_id), schema, spec.as_ref().clone());
        let writer = match table.format_version() {
            FormatVersion::V1 => builder.build_v1(),
            _ => builder.build_v2_data(),
        };
        Ok(NewManifest { memory, writer })
    }

    /// Adds a new file. It inherits the sequence number of whichever commit succeeds.
    pub fn add(&mut self, file: DataFile) -> Result<()> {
        Ok(self.writer.add_file(file, UNASSIGNED_SEQUENCE_NUMBER)?)
    }

    /// The entry for a manifest list, and the bytes to store at the location that it names.
    pub async fn finish(self, table: &TableMetadata) -> Result<(ManifestFile, Bytes)> {
        let mut manifest = self.writer.write_manifest_file().await?;
        manifest.manifest_path = format!("{}/{}-m0.avro", files::metadata_folder(table), files::unique_name());
        Ok((manifest, self.memory.new_input(IN_MEMORY)?.read().await?))
    }
}

/// The entry for a manifest list of a manifest that only adds files.
pub fn describe(
    location: String,
    bytes: usize,
    spec_id: i32,
    snapshot_id: i64,
    added: Tally,
    partitions: Option<Vec<FieldSummary>>,
) -> ManifestFile {
    ManifestFile {
        manifest_path: location,
        manifest_length: bytes as i64,
        partition_spec_id: spec_id,
        content: ManifestContentType::Data,
        sequence_number: UNASSIGNED_SEQUENCE_NUMBER,
        min_sequence_number: UNASSIGNED_SEQUENCE_NUMBER,
        added_snapshot_id: snapshot_id,
        added_files_count: Some(added.files as u32),
        existing_files_count: Some(0),
        deleted_files_count: Some(0),
        added_rows_count: Some(added.records),
        existing_rows_count: Some(0),
        deleted_rows_count: Some(0),
        partitions,
        key_metadata: None,
        first_row_id: None,
    }
}

pub async fn encode_list(table: &TableMetadata, snapshot: &Snapshot, manifests: &[ManifestFile]) -> Result<Bytes> {
    let memory = FileIO::new_with_memory();
    let output = memory.new_output(IN_MEMORY)?.writer().await?;
    let (id, parent) = (snapshot.snapshot_id(), snapshot.parent_snapshot_id());
    let mut writer = match table.format_version() {
        FormatVersion::V1 => ManifestListWriter::v1(output, id, parent),
        _ => ManifestListWriter::v2(output, id, parent, snapshot.sequence_number()),
    };
    writer.add_manifests(manifests.iter().cloned())?;
    writer.close().await?;
    Ok(memory.new_input(IN_MEMORY)?.read().await?)
}

/// Files added or carried over. A manifest that doesn't count them is taken to hold some.
pub fn live_count(manifest: &ManifestFile) -> u32 {
    manifest.added_files_count.unwrap_or(1).saturating_add(manifest.existing_files_count.unwrap_or(1))
}

/// The files that a manifest holds, with the ids and sequence numbers that they inherit from it filled in.
pub async fn live_entries(table: &Table, manifest: &ManifestFile) -> Result<Vec<ManifestEntry>> {
    let bytes = table.files.read(&manifest.manifest_path).await?;
    let parsed = Manifest::parse_avro(&bytes).with_context(|| format!("cannot read {}", manifest.manifest_path))?;
    let live = parsed.into_parts().0.into_iter().filter(|entry| entry.is_alive()).map(Arc::unwrap_or_clone);
    let inherit = |mut entry: ManifestEntry| {
        entry.snapshot_id.get_or_insert(manifest.added_snapshot_id);
        if entry.status == ManifestStatus::Added || manifest.sequence_number == 0 {
            entry.sequence_number.get_or_insert(manifest.sequence_number);
            entry.file_sequence_number.get_or_insert(manifest.sequence_number);
        }
        entry.data_file = promote::partition(&table.metadata, manifest.partition_spec_id, entry.data_file)?;
        Ok(entry)
    };
    live.map(inherit).collect()
}

/// What maintenance needs to know of a data or delete file: an entry without its bulky statistics.
#[derive(Debug, Clone)]
pub struct LiveFile {
    pub location: String,
    pub spec_id: i32,
    pub partition: Struct,
    pub size: u64,
    pub sequence_number: i64,
}

/// What was read, by location: these files never change.
struct Cache<T> {
    files: HashMap<String, Arc<[T]>>,
    items: usize,
}

impl<T> Default for Cache<T> {
    fn default() -> Self {
        Cache { files: HashMap::new(), items: 0 }
    }
}

impl<T> Cache<T> {
    fn insert(&mut self, location: &str, items: Vec<T>) -> Arc<[T]> {
        let items: Arc<[T]> = items.into();
        if self.items + items.len() >= CACHED_ITEMS {
            *self = Cache::default();
        }
        if items.len() < CACHED_ITEMS {
            self.items += items.len() + 1;
            self.files.insert(location.to_owned(), items.clone());
        }
        items
    }
}

#[derive(Default)]
pub struct Manifests {
    lists: Mutex<Cache<ManifestFile>>,
    files: Mutex<Cache<LiveFile>>,
}

impl Manifests {
    pub async fn of(&self, table: &Table, snapshot: &Snapshot) -> Result<Arc<[ManifestFile]>> {
        let location = snapshot.manifest_list();
        if let Some(list) = self.lists.lock().files.get(location) {
            return Ok(list.clone());
        }
        let bytes = table.files.read(location).await?;
        // The version 2 reader also reads version 1, and knows both spellings of its counts; the other doesn't.
        let list = ManifestList::parse_with_version(&bytes, FormatVersion::V2);
        let list = list.with_context(|| format!("cannot read {location}"))?;
        Ok(self.remember(location, list.consume_entries().into_iter().collect()))
    }

    pub fn remember(&self, location: &str, list: Vec<ManifestFile>) -> Arc<[ManifestFile]> {
        self.lists.lock().insert(location, list)
    }

    /// The manifests of the current snapshot that still hold a file.
    pub async fn current(&self, table: &Table) -> Result<Vec<ManifestFile>> {
        let Some(snapshot) = table.metadata.current_snapshot() else { return Ok(Vec::new()) };
        Ok(self.of(table, snapshot).await?.iter().filter(|manifest| live_count(manifest) > 0).cloned().collect())
    }

    pub async fn files(&self, table: &Table, manifest: &ManifestFile) -> Result<Arc<[LiveFile]>> {
        if let Some(files) = self.files.lock().files.get(&manifest.manifest_path) {
            return Ok(files.clone());
        }
        let describe = |entry: &ManifestEntry| LiveFile {
            location: entry.file_path().to_owned(),
            spec_id: manifest.partition_spec_id,
            partition: entry.data_file.partition().clone(),
            size: entry.file_size_in_bytes(),
            sequence_number: entry.sequence_number.unwrap_or(manifest.sequence_number),
        };
        let files = live_entries(table, manifest).await?.iter().map(describe).collect();
        Ok(self.files.lock().insert(&manifest.manifest_path, files))
    }
}
