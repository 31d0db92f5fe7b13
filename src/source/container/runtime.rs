//! What Docker and Kubernetes have in common: a folder of logs for each container or pod, and an API that describes it.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context as _, Result};
use futures::future::BoxFuture;
use reqwest::{RequestBuilder, StatusCode};
use serde::de::DeserializeOwned;

use super::facts::{Facts, Filter};
use crate::net::http;

pub const API_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_REPLY_BYTES: usize = 8 << 20;

/// None if the API knows of no such thing.
pub type Description = Result<Option<Vec<Facts>>>;

pub trait Runtime: Send + Sync {
    /// The folder that holds a folder for each container or pod.
    fn root(&self) -> &Path;

    /// The live log files, relative to the root.
    fn log_glob(&self) -> &'static str;

    /// Where in `folder` the container of this name logs.
    fn logs_of(&self, folder: &Path, container: &str) -> PathBuf;

    /// What the path says of the container that writes a log in `folder`. `rest` is the path below that folder.
    fn guess(&self, folder: &str, rest: &Path) -> Facts;

    /// Finds out what `filter` needs to know of the containers of a folder.
    fn describe<'a>(&'a self, folder: &'a str, filter: &'a Filter) -> BoxFuture<'a, Description>;
}

/// None for a 404.
pub async fn get<T: DeserializeOwned>(request: RequestBuilder) -> Result<Option<T>> {
    let response = http::send(request.timeout(API_TIMEOUT)).await?;
    let status = response.status();
    let body = http::read_body(response, MAX_REPLY_BYTES).await?;
    match status {
        StatusCode::NOT_FOUND => Ok(None),
        // The parser's own error can quote a variable's value.
        StatusCode::OK => serde_json::from_slice(&body).ok().map(Some).context("the reply is not what was expected"),
        _ => Err(http::status_error(status, &body)),
    }
}

/// Where a path of the host is found, with its links resolved. They are the host's own, so they can be trusted.
pub fn on_host(host_root: &Path, path: &Path) -> PathBuf {
    let path = host_root.join(path.strip_prefix("/").unwrap_or(path));
    let resolved =
        path.ancestors().find_map(|start| Some(start.canonicalize().ok()?.join(path.strip_prefix(start).ok()?)));
    resolved.unwrap_or(path).components().collect()
}
