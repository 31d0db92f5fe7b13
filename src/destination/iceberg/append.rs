//! A staged batch, and the commit that adds it to the table exactly once.

use anyhow::{Context, Result, anyhow};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use iceberg::TableUpdate;
use iceberg::spec::{DataFile, FieldSummary, Operation, TableMetadata};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::catalog::{Change, Table};
use super::commit::Client;
use super::files::Files;
use super::manifest::{self, NewManifest};
use super::snapshot::{self, Edit, Tally};
use super::watermark::{self, Verdict, Watermark};
use crate::deliver::Restage;
use crate::store;

/// The plan that a batch's intent keeps. Every attempt to commit it uses the same files, manifest and snapshot id.
#[derive(Serialize, Deserialize)]
pub struct Append {
    table: Uuid,
    snapshot_id: i64,
    key: String,
    watermark: Watermark,
    files: store::Plan,
    spec_id: i32,
    added: Tally,
    partitions: Option<Vec<FieldSummary>>,
    manifest_location: String,
    manifest_base64: String,
}

impl Append {
    /// `files` are `described`, under the partition spec `spec_id`.
    pub async fn new(
        table: &TableMetadata,
        spec_id: i32,
        (key, watermark): (String, Watermark),
        files: store::Plan,
        described: Vec<DataFile>,
    ) -> Result<Self> {
        let (snapshot_id, mut added) = (snapshot::new_id(), Tally::default());
        let mut manifest = NewManifest::new(table, spec_id, snapshot_id)?;
        for file in described {
            added.count(&file);
            manifest.add(file)?;
        }
        let (manifest, bytes) = manifest.finish(table).await?;
        Ok(Append {
            table: table.uuid(),
            snapshot_id,
            key,
            watermark,
            files,
            spec_id,
            added,
            partitions: manifest.partitions,
            manifest_location: manifest.manifest_path,
            manifest_base64: STANDARD.encode(bytes),
        })
    }

    /// None for a batch without rows, whose plan is empty.
    pub fn from_plan(plan: &[u8]) -> Result<Option<Self>> {
        if plan.is_empty() {
            return Ok(None);
        }
        serde_json::from_slice(plan).context("the plan of the pending batch is unreadable")
    }

    /// Fails with [`Restage`] if the batch must not be committed as it is.
    pub fn is_committed(&self, table: &TableMetadata) -> Result<bool> {
        let restage = |why: &'static str| Err(anyhow::Error::msg(why).context(Restage));
        match watermark::judge(table.properties(), &self.key, &self.watermark) {
            _ if table.snapshot_by_id(self.snapshot_id).is_some() => Ok(true),
            _ if table.uuid() != self.table => restage("the table is not the one that the batch was staged for"),
            Verdict::Committed => Ok(true),
            Verdict::Next => Ok(false),
            // The other copy may have committed these very files, and maintenance may have deleted them since.
            Verdict::Forked => restage("another copy of the data folder has written to the table"),
        }
    }

    pub async fn commit(&self, client: &Client, mut table: Table, is_retry: bool) -> Result<()> {
        if self.is_committed(&table.metadata)? {
            return Ok(());
        }
        super::schema::check_format(&table.metadata).with_context(|| format!("cannot write to {}", client.name))?;
        Box::pin(table.files.at(self.files.location()).publish(&self.files)).await?;
        if is_retry {
            self.check_files(&table.files).await?;
        }
        let bytes = STANDARD.decode(&self.manifest_base64)?;
        let edit = self.edit(bytes.len());
        table.files.write(&self.manifest_location, bytes.into()).await?;
        // The commit succeeds only on the version that was judged, so a late earlier attempt can't also land.
        let propose = async |table: &Table| match self.is_committed(&table.metadata)? {
            true => Ok(None),
            false => edit.change(table, &client.manifests).await?.map(|c| self.with_watermark(c, table)).transpose(),
        };
        client.commit(&mut table, propose).await.map(drop)
    }

    /// While a commit was held up, another engine's clean-up may have taken the published files for orphans.
    async fn check_files(&self, files: &Files) -> Result<()> {
        let store = files.at(self.files.location());
        for file in self.files.files() {
            if Box::pin(store.size(&file.key)).await? != Some(file.size) {
                return Err(anyhow!("{} was removed before its commit", store.url(&file.key)).context(Restage));
            }
        }
        Ok(())
    }

    fn edit(&self, manifest_bytes: usize) -> Edit {
        let (location, partitions) = (self.manifest_location.clone(), self.partitions.clone());
        let manifest =
            manifest::describe(location, manifest_bytes, self.spec_id, self.snapshot_id, self.added, partitions);
        Edit {
            snapshot_id: self.snapshot_id,
            operation: Operation::Append,
            new_manifests: vec![manifest],
            replaced_manifests: Vec::new(),
            added: self.added,
            removed: Tally::default(),
        }
    }

    fn with_watermark(&self, mut change: Change, table: &Table) -> Result<Change> {
        let now_ms = snapshot::now_ms();
        let mut removals = watermark::stale(table.metadata.properties(), now_ms);
        removals.retain(|stale| *stale != self.key);
        change.updates.extend((!removals.is_empty()).then_some(TableUpdate::RemoveProperties { removals }));
        let value = serde_json::to_string(&Watermark { time_ms: now_ms, ..self.watermark.clone() })?;
        change.updates.push(TableUpdate::SetProperties { updates: [(self.key.clone(), value)].into() });
        Ok(change)
    }

    /// Removes the files of a batch that is certain not to be committed. No reader can see those that stay.
    pub async fn withdraw(&self, files: &Files) {
        match files.at(self.files.location()).abandon(&self.files).await {
            Ok(()) => files.discard([self.manifest_location.clone()]).await,
            Err(error) => tracing::warn!("the files of a batch that was given up stay behind: {error:#}"),
        }
    }
}
