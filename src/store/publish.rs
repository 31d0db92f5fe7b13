//! Making a staged batch visible, exactly once, however often it is tried and wherever it was interrupted.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use futures::{StreamExt, TryStreamExt, stream};

use super::s3::{self, Upload};
use super::{Location, Plan, PlannedFile, Store, Target, local};
use crate::deliver::Restage;

const PARALLEL_OBJECTS: usize = 16;

impl Store {
    /// Moves or uploads the staged files, then removes the staging. Never replaces an object.
    ///
    /// Call it until it succeeds, or fails with [`Restage`]: then nothing of the batch is left at the target.
    pub async fn publish(&self, plan: &Plan) -> Result<()> {
        if plan.all_files().next().is_none() {
            return Ok(());
        }
        if !plan.published().is_set()? {
            if plan.location == self.location {
                self.finish(plan).await?;
            } else {
                self.finish_at_old_root(plan).await?;
            }
            // Without the flag we would only look for the objects again.
            let _ = plan.published().set();
        }
        plan.remove_staging().with_context(|| format!("cannot remove {}", plan.folder().display()))
    }

    /// Takes a batch back: its staging, its unfinished uploads, and whatever of it is already visible.
    ///
    /// Fails if part of it may be in a store that can't be reached.
    pub async fn abandon(&self, plan: &Plan) -> Result<()> {
        plan.published().clear()?;
        if !is_unsent(plan)? {
            self.for_plan(plan).withdraw(plan).await?;
        }
        plan.remove_staging().with_context(|| format!("cannot remove {}", plan.folder().display()))
    }

    /// Today's endpoint and credentials if the root is the same, else those that the batch was staged with.
    fn for_plan(&self, plan: &Plan) -> Self {
        if plan.s3 == *self.s3.options() || plan.location == self.location {
            self.at(plan.location.clone())
        } else {
            Self::new(plan.location.clone(), plan.s3.clone())
        }
    }

    /// A path may have been changed because it doesn't work, so a batch stays bound to it only once part of it is there.
    async fn finish_at_old_root(&self, plan: &Plan) -> Result<()> {
        if !is_unsent(plan)? {
            let Err(error) = self.for_plan(plan).finish(plan).await else { return Ok(()) };
            let is_local = matches!(plan.location, Location::Local(_));
            if !is_local || plan.still_staged(&plan.files)?.len() < plan.files.len() {
                let advice = "if that is gone for good, `qctl restage` sends the batch to the new path";
                return Err(error.context(format!("part of a batch may be in {} ({advice})", plan.location)));
            }
        }
        self.abandon(plan).await?;
        Err(anyhow!("the batch was staged for {}, which is no longer in use", plan.location).context(Restage))
    }

    async fn finish(&self, plan: &Plan) -> Result<()> {
        if !plan.sealed().is_set()? {
            return self.finish_without_staging(plan).await;
        }
        for files in [&plan.files, &plan.markers].into_iter().filter(|files| !files.is_empty()) {
            match &self.location {
                Location::Local(root) => move_into_place(plan, files, root)?,
                Location::S3 { bucket, prefix } => {
                    let staged = plan.still_staged(files)?;
                    let uploads = staged.into_iter().map(|file| Upload {
                        remote: self.s3.remote(bucket, prefix, &file.key),
                        source: plan.staged_path(file.number),
                        size: file.size,
                        batch: &plan.batch,
                    });
                    upload_all(plan, uploads.collect()).await.with_context(|| self.cannot("upload to", ""))?;
                }
            }
        }
        Ok(())
    }

    /// The data folder was restored or moved, or someone deleted the staging: only the target can tell what arrived.
    async fn finish_without_staging(&self, plan: &Plan) -> Result<()> {
        for file in plan.all_files() {
            if self.size(&file.key).await? != Some(file.size) {
                self.abandon(plan).await?;
                return Err(anyhow!("the files staged in {} are gone", plan.folder().display()).context(Restage));
            }
        }
        Ok(())
    }

    async fn withdraw(&self, plan: &Plan) -> Result<()> {
        let mut ours = Vec::new();
        for file in plan.all_files().rev() {
            let is_ours = match self.target(&file.key) {
                Target::File { path, .. } => is_published_at(plan, file, &path).map_err(anyhow::Error::from),
                Target::Remote(remote) => remote.settle(&plan.batch, file.size).await,
            };
            if is_ours.with_context(|| self.cannot("take back", &file.key))? {
                ours.push(&file.key);
            }
        }
        // Once we delete, a file that is no longer staged must not pass for a published one.
        if !ours.is_empty() {
            plan.sealed().clear()?;
        }
        for key in ours {
            self.delete(key).await?;
        }
        Ok(())
    }
}

/// Whether the batch is for S3 and no request with its data was ever made.
fn is_unsent(plan: &Plan) -> io::Result<bool> {
    Ok(matches!(plan.location, Location::S3 { .. }) && plan.sealed().is_set()? && !plan.started().is_set()?)
}

fn is_published_at(plan: &Plan, file: &PlannedFile, path: &Path) -> io::Result<bool> {
    if !fs::metadata(path).is_ok_and(|metadata| metadata.is_file() && metadata.len() == file.size) {
        return Ok(false);
    }
    let staged = plan.staged_path(file.number);
    Ok(!fs::exists(&staged)? || same_content(&staged, path)?)
}

/// Folders are synced together, so that one journal commit covers them. Those of files moved before a crash count too.
fn move_into_place(plan: &Plan, files: &[PlannedFile], root: &Path) -> Result<()> {
    let existing = |folders: BTreeSet<&Path>| -> Vec<PathBuf> {
        folders.iter().map(|folder| root.join(folder)).filter(|path| path.exists()).collect()
    };
    let ancestors = || files.iter().map(|file| Path::new(&file.key).ancestors());
    let cannot_sync = || format!("cannot sync the folders of {}", root.display());
    let cannot_publish = |file: &PlannedFile| format!("cannot publish {}", root.join(&file.key).display());
    let staged = plan.still_staged(files)?;
    for file in &staged {
        fs::create_dir_all(root.join(&file.key).parent().unwrap_or(root)).with_context(|| cannot_publish(file))?;
    }
    // Before the renames: a file in a folder that a power cut takes away would pass for published.
    local::sync_all(&existing(ancestors().flat_map(|folders| folders.skip(2)).collect())).with_context(cannot_sync)?;
    for file in staged {
        move_file(&plan.staged_path(file.number), &root.join(&file.key)).with_context(|| cannot_publish(file))?;
    }
    local::sync_all(&existing(ancestors().filter_map(|mut folders| folders.nth(1)).collect())).with_context(cannot_sync)
}

fn move_file(staged: &Path, target: &Path) -> Result<()> {
    if !local::rename_new(staged, target)? {
        ensure!(same_content(staged, target)?, "a file with other content has this name; move it away");
        fs::remove_file(staged)?;
    }
    Ok(())
}

fn same_content(a: &Path, b: &Path) -> io::Result<bool> {
    let (mut a, mut b) = (BufReader::new(File::open(a)?), BufReader::new(File::open(b)?));
    loop {
        let (left, right) = (a.fill_buf()?, b.fill_buf()?);
        let length = left.len().min(right.len());
        if length == 0 || left[..length] != right[..length] {
            return Ok(left.is_empty() && right.is_empty());
        }
        a.consume(length);
        b.consume(length);
    }
}

async fn upload_all(plan: &Plan, mut uploads: Vec<Upload<'_>>) -> Result<()> {
    if !plan.started().is_set()?
        && let Some(first) = uploads.pop()
    {
        upload_first(plan, first).await?;
    }
    let running: Vec<_> = uploads.into_iter().map(upload).collect();
    stream::iter(running).buffer_unordered(PARALLEL_OBJECTS).try_collect().await
}

/// Keeps `started` unset while the store is down or refuses us, so that such a batch can be given up without it.
async fn upload_first(plan: &Plan, first: Upload<'_>) -> Result<()> {
    first.remote.probe().await?;
    plan.started().set()?;
    local::sync(&plan.folder())?;
    let result = upload(first).await;
    if result.as_ref().is_err_and(s3::is_forbidden) {
        plan.started().clear()?;
    }
    result
}

async fn upload(upload: Upload<'_>) -> Result<()> {
    upload.run().await?;
    Ok(fs::remove_file(&upload.source)?)
}
