//! Expiring snapshots, and deleting the files that only they reached.

use std::collections::{HashMap, HashSet};

use anyhow::Result;
use iceberg::spec::{
    Datum, Literal, MAIN_BRANCH, ManifestFile, SnapshotReference, SnapshotRetention, Struct, TableMetadata,
};
use iceberg::{TableRequirement, TableUpdate};

use super::Upkeep;
use super::litter::Litter;
use super::policy::{self, Head, History, Version};
use crate::destination::iceberg::catalog::{Change, Table};
use crate::destination::iceberg::{files, snapshot};

/// Writers that have not yet seen the newest schema may still commit under one of these.
const SPARE_SCHEMAS: usize = 10;

fn property(table: &TableMetadata, key: &str) -> Option<i64> {
    table.properties().get(&format!("history.expire.{key}"))?.parse().ok()
}

/// Whether a branch or tag is older than its owner wanted it to get.
fn has_lapsed(table: &TableMetadata, name: &str, reference: &SnapshotReference) -> bool {
    let (SnapshotRetention::Branch { max_ref_age_ms, .. } | SnapshotRetention::Tag { max_ref_age_ms }) =
        reference.retention;
    let limit_ms = max_ref_age_ms.or(property(table, "max-ref-age-ms")).filter(|_| name != MAIN_BRANCH);
    let age_ms = table.snapshot_by_id(reference.snapshot_id).map(|head| snapshot::now_ms() - head.timestamp_ms());
    age_ms.zip(limit_ms).is_some_and(|(age_ms, limit_ms)| age_ms > limit_ms)
}

fn head(table: &TableMetadata, name: &str, reference: &SnapshotReference) -> Head {
    let (count, age_ms) = match reference.retention {
        SnapshotRetention::Branch { min_snapshots_to_keep, max_snapshot_age_ms, .. } => {
            (min_snapshots_to_keep.map(i64::from), max_snapshot_age_ms)
        }
        SnapshotRetention::Tag { .. } => (None, None),
    };
    Head {
        id: reference.snapshot_id,
        is_main: name == MAIN_BRANCH,
        is_branch: reference.is_branch(),
        min_count: count.or(property(table, "min-snapshots-to-keep")).unwrap_or(1).max(1) as usize,
        min_age_ms: age_ms.or(property(table, "max-snapshot-age-ms")).unwrap_or(0),
    }
}

/// The snapshots to expire, and the change that does it unless a branch or tag has moved since they were chosen.
fn choose(table: &TableMetadata, history: History) -> Result<(Vec<i64>, Change)> {
    let mut snapshots: Vec<_> = table.snapshots().collect();
    snapshots.sort_by_key(|snapshot| std::cmp::Reverse((snapshot.sequence_number(), snapshot.timestamp_ms())));
    let versions = snapshots.iter().map(|snapshot| Version {
        id: snapshot.snapshot_id(),
        parent: snapshot.parent_snapshot_id(),
        time_ms: snapshot.timestamp_ms(),
        ours: snapshot::is_ours(snapshot),
    });
    let refs = snapshot::refs(table)?;
    let (lapsed, kept): (Vec<_>, Vec<_>) =
        refs.iter().partition(|(name, reference)| history.everyones && has_lapsed(table, name, reference));
    let heads: Vec<_> = kept.into_iter().map(|(name, reference)| head(table, name, reference)).collect();
    let ids = policy::snapshots_to_expire(&versions.collect::<Vec<_>>(), &heads, history, snapshot::now_ms());
    let lapsed = lapsed.into_iter().map(|(name, _)| TableUpdate::RemoveSnapshotRef { ref_name: name.clone() });
    let updates = lapsed.chain(removal(table, ids.clone())).collect();
    let unmoved = refs.into_iter().map(|(name, reference)| TableRequirement::RefSnapshotIdMatch {
        r#ref: name,
        snapshot_id: Some(reference.snapshot_id),
    });
    let requirements = unmoved.chain([TableRequirement::UuidMatch { uuid: table.uuid() }]).collect();
    Ok((ids, Change { requirements, updates }))
}

/// The partitions of the files that may be deleted, by partition spec.
#[derive(Default)]
struct Partitions(HashMap<i32, HashSet<Struct>>);

impl Partitions {
    /// False only if the manifest's summary rules out every one of them.
    fn may_be_in(&self, table: &TableMetadata, manifest: &ManifestFile) -> bool {
        self.0.iter().any(|(spec_id, partitions)| {
            let bounds =
                (*spec_id == manifest.partition_spec_id).then(|| first_field_bounds(table, manifest)).flatten();
            let Some((low, high)) = bounds else { return true };
            partitions.iter().any(|partition| match partition.fields().first() {
                Some(Some(Literal::Primitive(value))) if low.data_type().compatible(value) => {
                    (low.literal()..=high.literal()).contains(&value) || value.is_nan()
                }
                _ => true,
            })
        })
    }
}

fn first_field_bounds(table: &TableMetadata, manifest: &ManifestFile) -> Option<(Datum, Datum)> {
    let fields = table.partition_spec_by_id(manifest.partition_spec_id)?.partition_type(table.current_schema()).ok()?;
    let kind = fields.fields().first()?.field_type.as_primitive_type()?;
    let summary = manifest.partitions.as_ref()?.first()?;
    let read = |bytes: &[u8]| Datum::try_from_bytes(bytes, kind.clone()).ok();
    read(summary.lower_bound.as_ref()?).zip(read(summary.upper_bound.as_ref()?))
}

impl Upkeep<'_> {
    pub(super) async fn expire(&self, table: &mut Table) -> Result<()> {
        // Set on a table that shares its files with another.
        if files::is_set(&table.metadata, "gc.enabled") == Some(false) {
            return Ok(());
        }
        let (keep, max_age_ms) = (self.settings.snapshots.keep.get(), self.settings.snapshots.max_age.micros() / 1000);
        let history = History { keep, max_age_ms, everyones: self.maintains_all(table) };
        let mut litter = Litter::new(&self.litter_folder(), table);
        let (mut partitions, mut count, uuid) = (Partitions::default(), 0, table.metadata.uuid());
        let propose = async |table: &Table| {
            let (ids, change) = choose(&table.metadata, history)?;
            if ids.is_empty() || table.metadata.uuid() != uuid {
                return Ok(None);
            }
            litter.note(self.reached_by(table, &ids, &mut partitions).await?)?;
            count = ids.len();
            Ok(Some(change))
        };
        if !self.client.commit(table, propose).await? {
            // Whoever expired them instead deletes their files.
            litter.forget();
            return Ok(());
        }
        self.counters.expired_snapshots.inc_by(count as u64);
        litter.sweep(self, table, |manifest| partitions.may_be_in(&table.metadata, manifest)).await?;
        if history.everyones {
            self.client.commit(table, async |table: &Table| Ok(drop_unused_schemas(&table.metadata))).await?;
        }
        Ok(())
    }

    /// What these snapshots reach, we may delete, and is not plainly still in use.
    async fn reached_by(&self, table: &Table, ids: &[i64], partitions: &mut Partitions) -> Result<Vec<String>> {
        let manifests = &self.client.manifests;
        let mut seen: HashSet<_> = manifests.current(table).await?.into_iter().map(|m| m.manifest_path).collect();
        // Files imported from outside the table's folder belong to someone else.
        let everyones = self.maintains_all(table);
        let deletable =
            |file: &str| files::is_ours(file) || (everyones && files::is_inside(table.metadata.location(), file));
        let mut reached = Vec::new();
        for snapshot in ids.iter().filter_map(|id| table.metadata.snapshot_by_id(*id)) {
            reached.push(snapshot.manifest_list().to_owned());
            reached.extend(snapshot::statistics_files(&table.metadata, snapshot.snapshot_id()).cloned());
            for manifest in manifests.of(table, snapshot).await?.iter() {
                if !seen.insert(manifest.manifest_path.clone()) {
                    continue;
                }
                reached.push(manifest.manifest_path.clone());
                for file in manifests.files(table, manifest).await?.iter().filter(|file| deletable(&file.location)) {
                    partitions.0.entry(file.spec_id).or_default().insert(file.partition.clone());
                    reached.push(file.location.clone());
                }
            }
        }
        reached.retain(|file| deletable(file));
        Ok(reached)
    }
}

fn removal(table: &TableMetadata, snapshot_ids: Vec<i64>) -> Vec<TableUpdate> {
    let mut updates = Vec::new();
    for &snapshot_id in &snapshot_ids {
        updates
            .extend(table.statistics_for_snapshot(snapshot_id).map(|_| TableUpdate::RemoveStatistics { snapshot_id }));
        let partition_statistics = table.partition_statistics_for_snapshot(snapshot_id);
        updates.extend(partition_statistics.map(|_| TableUpdate::RemovePartitionStatistics { snapshot_id }));
    }
    updates.push(TableUpdate::RemoveSnapshots { snapshot_ids });
    updates
}

/// Every added column leaves a whole copy of the schema in the metadata.
fn drop_unused_schemas(table: &TableMetadata) -> Option<Change> {
    let current_schema_id = table.current_schema_id();
    let used: HashSet<_> = table.snapshots().filter_map(|s| s.schema_id()).chain([current_schema_id]).collect();
    // Old partition specs and delete files may name a dropped column, whose type only an old schema has.
    let superseded =
        |ids: &HashMap<i32, String>| ids.keys().all(|id| table.current_schema().field_by_id(*id).is_some());
    let unused =
        table.schemas_iter().filter(|s| !used.contains(&s.schema_id()) && superseded(s.field_id_to_name_map()));
    let mut schema_ids: Vec<_> = unused.map(|schema| schema.schema_id()).collect();
    schema_ids.sort_unstable();
    schema_ids.truncate(schema_ids.len().saturating_sub(SPARE_SCHEMAS));
    (schema_ids.len() >= SPARE_SCHEMAS).then(|| Change {
        requirements: vec![
            TableRequirement::UuidMatch { uuid: table.uuid() },
            TableRequirement::CurrentSchemaIdMatch { current_schema_id },
        ],
        updates: vec![TableUpdate::RemoveSchemas { schema_ids }],
    })
}
