//! Objects in S3 and the stores that speak its protocol.

mod connection;
mod failure;
mod upload;

use std::ops::Range;
use std::time::SystemTime;

use anyhow::{Context, Result};
use aws_sdk_s3::operation::list_objects_v2::ListObjectsV2Output;
use aws_sdk_s3::operation::put_object::builders::PutObjectFluentBuilder;
use aws_sdk_s3::types::EncodingType;
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use percent_encoding::percent_decode_str;

pub(super) use connection::Connection;
pub use connection::S3Options;
pub(super) use failure::is_forbidden;
use failure::{Failure, confirm_stored};
pub(super) use upload::Upload;

use super::{Entry, Object, Version};

const PARALLEL_DELETES: usize = 16;

/// One key, or one prefix, in a bucket.
pub(super) struct Remote<'a> {
    connection: &'a Connection,
    bucket: &'a str,
    key: String,
}

impl Remote<'_> {
    pub async fn get(&self) -> Result<Option<Object>> {
        let request = self.connection.client().await.get_object().bucket(self.bucket).key(&self.key);
        let reply = match request.send().await.map_err(Failure::from) {
            Err(failure) if failure.is_code("NoSuchKey") => return Ok(None),
            reply => reply?,
        };
        let version = Version(reply.e_tag.unwrap_or_default());
        Ok(Some(Object { bytes: reply.body.collect().await?.into_bytes(), version }))
    }

    pub async fn get_range(&self, range: &Range<u64>) -> Result<Bytes> {
        let request = self.connection.client().await.get_object().bucket(self.bucket).key(&self.key);
        let request = request.range(format!("bytes={}-{}", range.start, range.end - 1));
        Ok(request.send().await.map_err(Failure::from)?.body.collect().await?.into_bytes())
    }

    pub async fn size(&self) -> Result<Option<u64>> {
        Ok(self.head().await?.map(|head| head.content_length.unwrap_or(0).unsigned_abs()))
    }

    async fn head(&self) -> Result<Option<aws_sdk_s3::operation::head_object::HeadObjectOutput>, Failure> {
        let request = self.connection.client().await.head_object().bucket(self.bucket).key(&self.key);
        match request.send().await.map_err(Failure::from) {
            Err(failure) if failure.is_status(404) => Ok(None),
            reply => reply.map(Some),
        }
    }

    pub async fn put(&self, bytes: Bytes) -> Result<()> {
        Ok(self.send_put(bytes, |request| request).await?)
    }

    pub async fn put_if(&self, bytes: Bytes, expected: Option<&Version>) -> Result<bool> {
        let sent = self.send_put(bytes.clone(), |request| match expected {
            Some(Version(e_tag)) => request.if_match(e_tag),
            None => request.if_none_match("*"),
        });
        match sent.await {
            Ok(()) => Ok(true),
            Err(failure) if failure.lost_race() || failure.is_code("NoSuchKey") => Ok(false),
            // Without conditional writes, looking first is the best there is; it is exact for a single writer.
            Err(failure) if failure.is_unsupported() => {
                let unchanged = self.get().await?.map(|object| object.version).as_ref() == expected;
                if unchanged {
                    self.put(bytes).await?;
                }
                Ok(unchanged)
            }
            Err(failure) => Err(failure.into()),
        }
    }

    async fn send_put(
        &self,
        bytes: Bytes,
        adjust: impl FnOnce(PutObjectFluentBuilder) -> PutObjectFluentBuilder,
    ) -> Result<(), Failure> {
        let timeout = connection::timeout_for(bytes.len());
        let request = self.connection.client().await.put_object().bucket(self.bucket).key(&self.key);
        let reply = adjust(request.body(bytes.into())).customize().config_override(timeout).send().await?;
        confirm_stored(reply.e_tag())
    }

    /// Keys are relative to this prefix.
    pub async fn list(&self) -> Result<Vec<Entry>> {
        let mut entries = Vec::new();
        self.list_pages(None, |prefix, page| {
            entries.extend(page.contents().iter().filter_map(|object| {
                // Consoles mark a folder with an empty object whose key ends in a slash.
                let key = object.key()?.strip_prefix(prefix).filter(|key| !key.is_empty() && !key.ends_with('/'))?;
                let modified = object.last_modified.and_then(|time| SystemTime::try_from(time).ok());
                Some(Entry {
                    key: key.to_owned(),
                    size: object.size.unwrap_or(0).unsigned_abs(),
                    modified: modified.unwrap_or_else(SystemTime::now),
                })
            }));
        })
        .await?;
        Ok(entries)
    }

    pub async fn folders(&self) -> Result<Vec<String>> {
        let mut names = Vec::new();
        self.list_pages(Some("/"), |prefix, page| {
            let folders = page.common_prefixes().iter().filter_map(|folder| folder.prefix()?.strip_prefix(prefix));
            names.extend(folders.map(|name| name.trim_end_matches('/').to_owned()).filter(|name| !name.is_empty()));
        })
        .await?;
        Ok(names)
    }

    async fn list_pages(&self, delimiter: Option<&str>, mut each: impl FnMut(&str, ListObjectsV2Output)) -> Result<()> {
        let prefix = if self.key.is_empty() { String::new() } else { format!("{}/", self.key) };
        let request = self.connection.client().await.list_objects_v2().bucket(self.bucket).prefix(&prefix);
        // XML can't carry every character that a key may hold.
        let request = request.encoding_type(EncodingType::Url);
        let mut pages = request.set_delimiter(delimiter.map(str::to_owned)).into_paginator().send();
        while let Some(mut page) = pages.try_next().await.map_err(Failure::from)? {
            if page.encoding_type == Some(EncodingType::Url) {
                let keys = page.contents.iter_mut().flatten().map(|object| &mut object.key);
                let folders = page.common_prefixes.iter_mut().flatten().map(|folder| &mut folder.prefix);
                for key in keys.chain(folders).flatten() {
                    *key = percent_decode_str(&key.replace('+', " ")).decode_utf8_lossy().into_owned();
                }
            }
            each(&prefix, page);
        }
        Ok(())
    }

    pub async fn delete(&self) -> Result<()> {
        let request = self.connection.client().await.delete_object().bucket(self.bucket).key(&self.key);
        match request.send().await.map_err(Failure::from) {
            Err(failure) if !failure.is_code("NoSuchKey") => Err(failure.into()),
            _ => Ok(()),
        }
    }

    /// One request an object: the bulk call needs a checksum header on which the stores disagree.
    pub async fn delete_folder(&self) -> Result<()> {
        let entries = self.list().await?;
        let objects: Vec<_> =
            entries.iter().map(|entry| self.connection.remote(self.bucket, &self.key, &entry.key)).collect();
        let deletes: Vec<_> = objects.iter().map(Remote::delete).collect();
        stream::iter(deletes).buffer_unordered(PARALLEL_DELETES).try_collect().await
    }

    /// Fails, with no effect on the store, if it is down, lacks the bucket or doesn't know our credentials.
    pub async fn probe(&self) -> Result<()> {
        let request = self.connection.client().await.get_object().bucket(self.bucket).key(&self.key);
        match request.send().await.map_err(Failure::from) {
            // Credentials that may only write are denied any read.
            Err(failure) if !failure.is_code("NoSuchKey") && !failure.is_code("AccessDenied") => Err(failure.into()),
            _ => Ok(()),
        }
    }

    /// Starting and aborting an upload proves the right to write, and no object ever shows.
    pub async fn check(&self) -> Result<()> {
        let request = self.connection.client().await.create_multipart_upload().bucket(self.bucket).key(&self.key);
        let id = request.send().await.map_err(Failure::from)?.upload_id.unwrap_or_default();
        self.abort(&id).await.context("uploads can be started but not aborted (allow s3:AbortMultipartUpload)")
    }
}
