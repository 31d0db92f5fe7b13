//! Uploading one staged file in bounded memory, without replacing an object or leaving parts behind.

use std::ops::Range;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use aws_sdk_s3::config::RequestChecksumCalculation;
use aws_sdk_s3::types::{ChecksumAlgorithm, CompletedMultipartUpload, CompletedPart};
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use tokio::sync::SemaphorePermit;

use super::connection::{timeout_for, timeout_for_joining};
use super::{Failure, Remote, confirm_stored};
use crate::store::local;

const MIB: u64 = 1 << 20;
/// Also the largest file that goes in one request. S3 wants parts of at least 5 MiB.
const PART_BYTES: u64 = 8 * MIB;
const MAX_PARTS: u64 = 10_000;
const PARALLEL_PARTS: usize = 3;
pub(super) const MEMORY_MIB: u32 = 24;
/// The metadata key by which a batch knows its own objects.
const BATCH_KEY: &str = "shipq-batch";

pub struct Upload<'a> {
    pub(in crate::store) remote: Remote<'a>,
    pub source: PathBuf,
    pub size: u64,
    pub batch: &'a str,
}

impl Upload<'_> {
    /// Succeeds once the object is there, from this call or an earlier one.
    pub async fn run(&self) -> Result<()> {
        let sent = match self.send(Some("*")).await {
            // A store without conditional writes.
            Err(error) if error.downcast_ref().is_some_and(Failure::is_unsupported) => {
                match self.remote.is_from(self.batch).await? {
                    None => self.send(None).await,
                    Some(_) => Err(error),
                }
            }
            sent => sent,
        };
        if let Err(error) = sent {
            self.forgive_if_arrived(error).await?;
        }
        // A request to start that was repeated after a lost reply has opened a second upload.
        if self.size > PART_BYTES
            && let Err(error) = self.remote.abort_all().await
        {
            // As plain text, so that it doesn't pass for a refusal of the object.
            bail!("cannot clear interrupted uploads: {error:#}");
        }
        Ok(())
    }

    /// An earlier try may have landed, and a store that then refuses the body may do so by closing the connection.
    async fn forgive_if_arrived(&self, error: anyhow::Error) -> Result<()> {
        let exists = error.downcast_ref().is_some_and(Failure::is_precondition);
        match self.remote.is_from(self.batch).await {
            Ok(Some(true)) => Ok(()),
            Ok(Some(false)) => {
                Err(error.context(format!("an object with other content is named {}; move it away", self.remote.key)))
            }
            // Credentials that may only write can't look. Keys are unique, so the object is an earlier try's.
            Err(failure) if exists && failure.is_status(403) => Ok(()),
            _ => Err(error),
        }
    }

    async fn send(&self, if_none_match: Option<&str>) -> Result<()> {
        let if_none_match = if_none_match.map(str::to_owned);
        if self.size <= PART_BYTES {
            let (bytes, _memory) = self.read(0..self.size).await?;
            let sent = self
                .remote
                .send_put(bytes, |request| request.metadata(BATCH_KEY, self.batch).set_if_none_match(if_none_match));
            return Ok(sent.await?);
        }
        // A crash, or a lost reply, leaves an upload whose id we never saw. It is found by its key.
        self.remote.abort_all().await?;
        let (id, checksum) = self.start().await?;
        let sent = self.send_parts(&id, checksum, if_none_match).await;
        if sent.is_err() {
            // If this fails too, the next try finds the upload.
            let _ = self.remote.abort(&id).await;
        }
        sent
    }

    async fn start(&self) -> Result<(String, Option<ChecksumAlgorithm>)> {
        let client = self.remote.connection.client().await;
        // Parts may carry only the checksum that the upload declared.
        let checksum = (client.config().request_checksum_calculation()
            != Some(&RequestChecksumCalculation::WhenRequired))
        .then_some(ChecksumAlgorithm::Crc32);
        let request = client.create_multipart_upload().bucket(self.remote.bucket).key(&self.remote.key);
        let request = request.metadata(BATCH_KEY, self.batch).set_checksum_algorithm(checksum.clone());
        let id = request.send().await.map_err(Failure::from)?.upload_id.context("S3 gave the upload no id")?;
        Ok((id, checksum))
    }

    async fn send_parts(
        &self,
        id: &str,
        checksum: Option<ChecksumAlgorithm>,
        if_none_match: Option<String>,
    ) -> Result<()> {
        let parts: Vec<_> = parts(self.size)
            .zip(1..)
            .map(|(range, number)| self.send_part(id, number, range, checksum.clone()))
            .collect();
        let parts: Vec<_> = stream::iter(parts).buffered(PARALLEL_PARTS).try_collect().await?;
        let client = self.remote.connection.client().await;
        let request = client.complete_multipart_upload().bucket(self.remote.bucket).key(&self.remote.key);
        let timeout = timeout_for_joining(parts.len());
        let parts = CompletedMultipartUpload::builder().set_parts(Some(parts)).build();
        let request = request.upload_id(id).multipart_upload(parts).set_if_none_match(if_none_match);
        let reply = request.customize().config_override(timeout).send().await.map_err(Failure::from)?;
        Ok(confirm_stored(reply.e_tag())?)
    }

    async fn send_part(
        &self,
        id: &str,
        number: i32,
        range: Range<u64>,
        checksum: Option<ChecksumAlgorithm>,
    ) -> Result<CompletedPart> {
        let (bytes, _memory) = self.read(range).await?;
        let timeout = timeout_for(bytes.len());
        let request = self.remote.connection.client().await.upload_part().bucket(self.remote.bucket);
        let request = request.key(&self.remote.key).upload_id(id).part_number(number).set_checksum_algorithm(checksum);
        let reply = request.body(bytes.into()).customize().config_override(timeout).send().await;
        let reply = reply.map_err(Failure::from)?;
        let part = CompletedPart::builder().part_number(number).set_e_tag(reply.e_tag);
        Ok(part.set_checksum_crc32(reply.checksum_crc32).build())
    }

    /// Waits for room in the connection's memory budget, which the permit gives back.
    async fn read(&self, range: Range<u64>) -> Result<(Bytes, SemaphorePermit<'_>)> {
        let length = range.end - range.start;
        let mib = length.div_ceil(MIB).min(MEMORY_MIB.into()) as u32;
        let permit = self.remote.connection.memory.acquire_many(mib).await?;
        let bytes =
            local::get_range(&self.source, &range).with_context(|| format!("cannot read {}", self.source.display()))?;
        ensure!(bytes.len() as u64 == length, "{} is shorter than when it was staged", self.source.display());
        Ok((bytes, permit))
    }
}

fn parts(size: u64) -> impl Iterator<Item = Range<u64>> {
    let step = PART_BYTES.max(size.div_ceil(MAX_PARTS));
    (0..size.div_ceil(step)).map(move |index| index * step..size.min((index + 1) * step))
}

impl Remote<'_> {
    /// Ends any upload of this key, then tells whether the object is there and from `batch`.
    pub async fn settle(&self, batch: &str, size: u64) -> Result<bool> {
        if size > PART_BYTES {
            self.abort_all().await?;
        }
        Ok(self.is_from(batch).await? == Some(true))
    }

    /// `None` if there is no such object.
    async fn is_from(&self, batch: &str) -> Result<Option<bool>, Failure> {
        let batch_of = |metadata: Option<std::collections::HashMap<String, String>>| metadata?.remove(BATCH_KEY);
        Ok(self.head().await?.map(|head| batch_of(head.metadata).as_deref() == Some(batch)))
    }

    pub(super) async fn abort(&self, id: &str) -> Result<(), Failure> {
        let request = self.connection.client().await.abort_multipart_upload().bucket(self.bucket).key(&self.key);
        match request.upload_id(id).send().await.map_err(Failure::from) {
            Err(failure) if !failure.is_code("NoSuchUpload") => Err(failure),
            _ => Ok(()),
        }
    }

    /// Every try does this, so one key never gathers more than a page of uploads.
    async fn abort_all(&self) -> Result<()> {
        let request = self.connection.client().await.list_multipart_uploads().bucket(self.bucket);
        let request = request.prefix(listing_prefix(self.bucket, &self.key));
        let aborted = async {
            let listing = request.send().await?;
            for upload in listing.uploads().iter().filter(|upload| upload.key() == Some(self.key.as_str())) {
                self.abort(upload.upload_id().unwrap_or_default()).await?;
            }
            Ok::<(), Failure>(())
        };
        match aborted.await {
            Err(failure) if failure.is_code("AccessDenied") || failure.is_status(405) || failure.is_unsupported() => {
                tracing::warn!(
                    bucket = self.bucket,
                    "cannot clear interrupted uploads (allow s3:ListBucketMultipartUploads and s3:AbortMultipartUpload): {failure}"
                );
                Ok(())
            }
            aborted => Ok(aborted?),
        }
    }
}

/// MinIO lists the uploads of a whole key only, and an S3 directory bucket those of a folder only.
fn listing_prefix<'k>(bucket: &str, key: &'k str) -> &'k str {
    if bucket.ends_with("--x-s3") { key.trim_end_matches(|c| c != '/') } else { key }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_directory_bucket_is_asked_for_a_prefix_that_ends_in_a_slash() {
        assert_eq!(listing_prefix("logs", "a/b.gz"), "a/b.gz");
        assert_eq!(["a/b.gz", "b.gz"].map(|key| listing_prefix("logs--usw2-az1--x-s3", key)), ["a/", ""]);
    }

    #[test]
    fn parts_cover_the_file_within_the_limits_of_s3() {
        for size in [PART_BYTES + 1, 3 * PART_BYTES, 200 << 30] {
            let parts: Vec<_> = parts(size).collect();
            assert!(parts.len() as u64 <= MAX_PARTS);
            assert_eq!((parts[0].start, parts[parts.len() - 1].end), (0, size));
            assert!(
                parts.windows(2).all(|pair| pair[0].end == pair[1].start && pair[0].end - pair[0].start >= 5 * MIB)
            );
        }
    }
}
