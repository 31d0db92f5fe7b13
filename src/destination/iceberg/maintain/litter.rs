//! Deleting files safely: only those that maintenance named beforehand, and only once no snapshot reaches them.
//!
//! A folder is never listed for unknown files, since another writer may be about to commit them. Instead each step
//! notes locally what it may leave behind, so that a crash or a lost reply leaks nothing.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use iceberg::spec::ManifestFile;
use uuid::Uuid;

use super::Upkeep;
use crate::destination::iceberg::catalog::Table;
use crate::destination::iceberg::manifest::live_count;
use crate::destination::iceberg::snapshot::statistics_files;

/// By then a commit that was in flight has landed or died.
const SETTLED: Duration = Duration::from_secs(3600);

/// A file named `TABLE-UUID.RANDOM`, with one JSON string a line.
pub struct Litter {
    path: PathBuf,
    locations: HashSet<String>,
}

impl Litter {
    pub fn new(folder: &Path, table: &Table) -> Self {
        let path = folder.join(format!("{}.{}", table.metadata.uuid(), Uuid::new_v4().simple()));
        Litter { path, locations: HashSet::new() }
    }

    pub fn note(&mut self, locations: impl IntoIterator<Item = String>) -> Result<()> {
        let mut lines = String::new();
        for location in locations {
            lines += &(serde_json::to_string(&location)? + "\n");
            self.locations.insert(location);
        }
        let append = || {
            self.path.parent().map_or(Ok(()), fs::create_dir_all)?;
            File::options().create(true).append(true).open(&self.path)?.write_all(lines.as_bytes())
        };
        // The note only saves space, and deleting old files is what frees a full disk.
        if let Err(error) = append() {
            tracing::debug!("cannot write {}: {error}", self.path.display());
        }
        Ok(())
    }

    /// For files that have become part of the table.
    pub fn forget(self) {
        // If it stays, a later sweep finds that the table reaches them.
        let _ = fs::remove_file(&self.path);
    }

    /// Deletes the noted files that `table` doesn't reach. `may_hold` spares reading manifests that can't list one.
    pub async fn sweep(
        mut self,
        upkeep: &Upkeep<'_>,
        table: &Table,
        may_hold: impl Fn(&ManifestFile) -> bool,
    ) -> Result<()> {
        let mut seen = HashSet::new();
        for snapshot in table.metadata.snapshots() {
            if self.locations.is_empty() {
                break;
            }
            self.locations.remove(snapshot.manifest_list());
            for file in statistics_files(&table.metadata, snapshot.snapshot_id()) {
                self.locations.remove(file);
            }
            for manifest in upkeep.client.manifests.of(table, snapshot).await?.iter() {
                self.locations.remove(&manifest.manifest_path);
                if live_count(manifest) > 0 && may_hold(manifest) && seen.insert(manifest.manifest_path.clone()) {
                    for file in upkeep.client.manifests.files(table, manifest).await?.iter() {
                        self.locations.remove(&file.location);
                    }
                }
            }
        }
        let count = self.locations.len();
        table.files.delete(self.locations.drain()).await?;
        upkeep.counters.deleted_files.inc_by(count as u64);
        self.forget();
        Ok(())
    }
}

/// Finishes what earlier steps left.
pub async fn sweep_old(upkeep: &Upkeep<'_>, table: &Table) -> Result<()> {
    for entry in fs::read_dir(upkeep.litter_folder()).into_iter().flatten() {
        let path = entry?.path();
        if path.metadata()?.modified()?.elapsed().unwrap_or_default() < SETTLED {
            continue;
        }
        let same_table = path.file_stem().is_some_and(|stem| *stem == *table.metadata.uuid().to_string());
        let bytes = fs::read(&path).with_context(|| format!("cannot read {}", path.display()))?;
        let locations = bytes.split(|byte| *byte == b'\n').filter_map(|line| serde_json::from_slice(line).ok());
        let litter = Litter { path, locations: locations.collect() };
        if same_table {
            litter.sweep(upkeep, table, |_| true).await?;
        } else {
            litter.forget();
        }
    }
    Ok(())
}
