//! A new snapshot on the main branch: its manifest list, its summary and the change that adds it.

use std::collections::HashMap;

use anyhow::Result;
use iceberg::spec::{
    DataFile, MAIN_BRANCH, ManifestFile, Operation, Snapshot, SnapshotReference, SnapshotRetention, Summary,
    TableMetadata, UNASSIGNED_SEQUENCE_NUMBER,
};
use iceberg::{TableRequirement, TableUpdate};
use serde::{Deserialize, Serialize};

use super::catalog::{Change, Table};
use super::files;
use super::manifest::{self, Manifests};

const ENGINE: (&str, &str) = ("engine-name", "shipq");

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Tally {
    pub files: u64,
    pub records: u64,
    pub bytes: u64,
}

impl Tally {
    pub fn count(&mut self, file: &DataFile) {
        self.files += 1;
        self.records += file.record_count();
        self.bytes += file.file_size_in_bytes();
    }
}

/// A snapshot that can be put on top of any version of the table that still lists the manifests it replaces.
pub struct Edit {
    pub snapshot_id: i64,
    pub operation: Operation,
    pub new_manifests: Vec<ManifestFile>,
    pub replaced_manifests: Vec<String>,
    pub added: Tally,
    pub removed: Tally,
}

pub fn new_id() -> i64 {
    let (high, low) = uuid::Uuid::new_v4().as_u64_pair();
    ((high ^ low) >> 1) as i64
}

pub fn now_ms() -> i64 {
    crate::host::now_us() / 1000
}

pub fn is_ours(snapshot: &Snapshot) -> bool {
    snapshot.summary().additional_properties.get(ENGINE.0).is_some_and(|name| name == ENGINE.1)
}

/// The files of table and partition statistics that another engine has computed for a snapshot.
pub fn statistics_files(table: &TableMetadata, id: i64) -> impl Iterator<Item = &String> {
    let of_partitions = table.partition_statistics_for_snapshot(id).map(|file| &file.statistics_path);
    table.statistics_for_snapshot(id).map(|file| &file.statistics_path).into_iter().chain(of_partitions)
}

/// Branches and tags. The iceberg crate shows them only when it serializes the table.
pub fn refs(table: &TableMetadata) -> Result<HashMap<String, SnapshotReference>> {
    #[derive(Deserialize)]
    struct Refs {
        #[serde(default)]
        refs: HashMap<String, SnapshotReference>,
    }
    let mut refs = serde_json::from_slice::<Refs>(&serde_json::to_vec(table)?)?.refs;
    if let Some(id) = table.current_snapshot_id() {
        refs.entry(MAIN_BRANCH.into())
            .or_insert(SnapshotReference::new(id, SnapshotRetention::branch(None, None, None)));
    }
    Ok(refs)
}

impl Edit {
    /// Writes the manifest list. None if a manifest to replace has left the table.
    pub async fn change(&self, table: &Table, manifests: &Manifests) -> Result<Option<Change>> {
        let metadata = &table.metadata;
        let mut kept = manifests.current(table).await?;
        let before = kept.len();
        kept.retain(|manifest| !self.replaced_manifests.contains(&manifest.manifest_path));
        if before - kept.len() != self.replaced_manifests.len() {
            return Ok(None);
        }
        let snapshot = self.snapshot(metadata);
        let assign = |number| if number == UNASSIGNED_SEQUENCE_NUMBER { snapshot.sequence_number() } else { number };
        let new = self.new_manifests.iter().map(|manifest| ManifestFile {
            sequence_number: assign(manifest.sequence_number),
            min_sequence_number: assign(manifest.min_sequence_number),
            ..manifest.clone()
        });
        let list: Vec<_> = new.chain(kept).collect();
        table.files.write(snapshot.manifest_list(), manifest::encode_list(metadata, &snapshot, &list).await?).await?;
        manifests.remember(snapshot.manifest_list(), list);

        // The branch keeps whatever retention its owner gave it.
        let retention = refs(metadata)?.remove(MAIN_BRANCH).map(|main| main.retention);
        let retention = retention.unwrap_or(SnapshotRetention::branch(None, None, None));
        let reference = SnapshotReference::new(self.snapshot_id, retention);
        Ok(Some(Change {
            requirements: vec![
                TableRequirement::UuidMatch { uuid: metadata.uuid() },
                TableRequirement::RefSnapshotIdMatch {
                    r#ref: MAIN_BRANCH.into(),
                    snapshot_id: metadata.current_snapshot_id(),
                },
            ],
            updates: vec![
                TableUpdate::AddSnapshot { snapshot },
                TableUpdate::SetSnapshotRef { ref_name: MAIN_BRANCH.into(), reference },
            ],
        }))
    }

    fn snapshot(&self, table: &TableMetadata) -> Snapshot {
        let list =
            format!("{}/snap-{}-1-{}.avro", files::metadata_folder(table), self.snapshot_id, files::unique_name());
        let parent = table.current_snapshot().map(|parent| &parent.summary().additional_properties);
        let additional_properties = summary(parent, self.added, self.removed);
        Snapshot::builder()
            .with_snapshot_id(self.snapshot_id)
            .with_parent_snapshot_id(table.current_snapshot_id())
            .with_sequence_number(table.next_sequence_number())
            // Catalogs refuse a history that runs backwards, and hosts' clocks differ.
            .with_timestamp_ms(now_ms().max(table.last_updated_ms() + 1))
            .with_manifest_list(list)
            .with_summary(Summary { operation: self.operation.clone(), additional_properties })
            .with_schema_id(table.current_schema_id())
            .build()
    }
}

/// The spec's summary fields. A total that the parent doesn't give is unknown, and left out.
fn summary(parent: Option<&HashMap<String, String>>, added: Tally, removed: Tally) -> HashMap<String, String> {
    let mut summary = HashMap::from([(ENGINE.0.to_owned(), ENGINE.1.to_owned())]);
    let changes = [
        ("added-data-files", added.files),
        ("added-records", added.records),
        ("added-files-size", added.bytes),
        ("deleted-data-files", removed.files),
        ("deleted-records", removed.records),
        ("removed-files-size", removed.bytes),
    ];
    summary.extend(changes.iter().filter(|(_, n)| *n > 0).map(|(key, n)| (key.to_string(), n.to_string())));
    for (key, plus, minus) in [
        ("total-data-files", added.files, removed.files),
        ("total-records", added.records, removed.records),
        ("total-files-size", added.bytes, removed.bytes),
        ("total-delete-files", 0, 0),
        ("total-position-deletes", 0, 0),
        ("total-equality-deletes", 0, 0),
    ] {
        let before = parent.map_or(Some(0), |parent| parent.get(key)?.parse::<u64>().ok());
        let total = before.and_then(|before| before.checked_add(plus)?.checked_sub(minus));
        summary.extend(total.map(|total| (key.to_owned(), total.to_string())));
    }
    summary
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn totals_carry_over_from_the_parent_or_stay_unknown() {
        let tally = |files, records| Tally { files, records, bytes: 100 * files };
        let first = summary(None, tally(3, 30), Tally::default());
        let mut second = summary(Some(&first), tally(1, 20), tally(2, 20));
        assert_eq!(
            [&second["total-data-files"], &second["total-records"], &second["deleted-records"]],
            ["2", "30", "20"]
        );
        assert!(!first.contains_key("deleted-records"));
        second.remove("total-records");
        assert!(!summary(Some(&second), tally(1, 1), Tally::default()).contains_key("total-records"));
    }
}
