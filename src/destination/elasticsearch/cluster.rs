//! The requests that go to the cluster.

use std::collections::HashSet;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use parking_lot::Mutex;
use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderValue};
use reqwest::{Method, StatusCode};
use serde_json::{Value, json};

use super::pressure::Sent;
use super::reply;
use crate::deliver::stream::{Reply, Request};
use crate::net::http::ReplyTooLong;
use crate::net::{Answer, Endpoint, Poster};

const MAX_REMEMBERED_STREAMS: usize = 10_000;

pub struct Cluster {
    poster: Poster,
    nodes: Vec<Endpoint>,
    bulk_urls: Vec<Endpoint>,
    known_streams: Mutex<HashSet<String>>,
}

impl Cluster {
    pub fn new(poster: Poster, nodes: &[Endpoint], pipeline: Option<&str>, timeout: Duration) -> Self {
        // The server would wait a minute for a missing shard, and its verdicts would come too late to be heard.
        let wait = format!("{}ms", timeout.as_millis() / 2);
        let bulk_url = |node: &Endpoint| {
            let url = node.join(["_bulk"]).with_query("filter_path", reply::FILTER_PATH).with_query("timeout", &wait);
            pipeline.into_iter().fold(url, |url, name| url.with_query("pipeline", name))
        };
        let bulk_urls = nodes.iter().map(bulk_url).collect();
        Self { poster, nodes: nodes.to_vec(), bulk_urls, known_streams: Mutex::default() }
    }

    /// A request's route, if it has one, is its data stream.
    pub async fn bulk(&self, request: &Request) -> Result<Reply> {
        if !request.route().is_empty() {
            self.create_data_stream(std::str::from_utf8(request.route())?).await?;
        }
        let sent = Sent { records: request.len(), bytes: request.bytes() };
        let answer = match self.poster.post(&self.bulk_urls, HeaderMap::new(), request.body()).await {
            // The more items fail, the longer the reply.
            Err(error) if error.is::<ReplyTooLong>() && sent.records > 1 => {
                return Ok(Reply::TooLarge(error.to_string()));
            }
            answer => answer?,
        };
        let hold = || Reply::hold(answer.error(), answer.retry_after);
        match answer.status.as_u16() {
            200..=299 => reply::read(&answer.body, sent, answer.retry_after),
            413 => Ok(Reply::TooLarge(answer.reason())),
            429 => Ok(sent.never_fits(&String::from_utf8_lossy(&answer.body)).map_or_else(hold, Reply::TooLarge)),
            // A bad document fails only its own item, so even a 400 is no record's fault.
            _ => Ok(hold()),
        }
    }

    /// A bulk request would create it too, but with no template for it would quietly make a plain index instead.
    async fn create_data_stream(&self, name: &str) -> Result<()> {
        if self.known_streams.lock().contains(name) {
            return Ok(());
        }
        let urls: Vec<_> = self.nodes.iter().map(|node| node.join(["_data_stream", name])).collect();
        let answer = self.poster.call_any(&urls, Method::PUT, HeaderMap::new(), Bytes::new()).await?;
        let exists = String::from_utf8_lossy(&answer.body).contains("resource_already_exists_exception");
        // A user who may only write can't ask.
        if !(answer.status.is_success() || exists || answer.status == StatusCode::FORBIDDEN) {
            return Err(answer.error().context(format!("cannot create the data stream `{name}`")));
        }
        let mut known = self.known_streams.lock();
        if known.len() >= MAX_REMEMBERED_STREAMS {
            known.clear();
        }
        known.insert(name.to_owned());
        Ok(())
    }

    pub async fn check(&self, index: Option<&str>) -> Result<()> {
        for (node, bulk_url) in self.nodes.iter().zip(&self.bulk_urls) {
            let answer = self.call(node, Method::GET, None).await?;
            if matches!(answer.status.as_u16(), 403..=405) {
                // A proxy or a write-only role may hide that page. Being told that a body is missing will do.
                let answer = self.call(bulk_url, Method::POST, None).await?;
                ensure!(answer.status == StatusCode::BAD_REQUEST, answer.error());
            } else {
                ensure!(answer.status.is_success(), answer.error());
                let version =
                    serde_json::from_slice::<Value>(&answer.body).ok().filter(|page| page["version"].is_object());
                version.with_context(|| format!("the address {node} is neither Elasticsearch nor OpenSearch"))?;
            }
        }
        match index {
            Some(index) => self.check_permission(index).await,
            None => Ok(()),
        }
    }

    /// Only Elasticsearch with security on can tell; any other answer passes.
    async fn check_permission(&self, index: &str) -> Result<()> {
        let url = self.nodes[0].join(["_security", "user", "_has_privileges"]);
        let question = json!({"index": [{"names": [index], "privileges": ["create_doc"]}]});
        let answer = self.call(&url, Method::POST, Some(question)).await?;
        if serde_json::from_slice::<Value>(&answer.body).is_ok_and(|reply| reply["has_all_requested"] == false) {
            bail!("permission denied: this user may not create documents in `{index}`");
        }
        Ok(())
    }

    async fn call(&self, url: &Endpoint, method: Method, body: Option<Value>) -> Result<Answer> {
        let headers = HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static("application/json"))]);
        self.poster.call(url, method, headers, body.map(|body| body.to_string().into()).unwrap_or_default()).await
    }
}
