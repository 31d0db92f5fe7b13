//! The `elasticsearch` destination, for OpenSearch too: bulk `create` under ids that make a resend harmless.

mod cluster;
mod document;
mod fault;
mod index;
mod pressure;
mod reply;

use std::io::Write;
use std::sync::Arc;

use anyhow::{Result, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use futures::future::BoxFuture;
use schemars::JsonSchema;
use serde::Deserialize;

use self::cluster::Cluster;
use self::document::Renamer;
use self::index::{IndexNamer, IndexTemplate, Roll};
use super::{Build, Context};
use crate::config::{Both, LocalPath, Secret};
use crate::deliver::stream::{Limits, Reply, Request, Streaming, Transport, Writer};
use crate::deliver::{Destination, Refusal};
use crate::net::{Endpoint, PostOptions, Poster};
use crate::record::{Record, Value, json};
use crate::stop::Stop;

pub type Config = Both<Options, PostOptions>;

/// Indexes records in Elasticsearch or OpenSearch.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[schemars(rename = "ElasticsearchDestination")]
pub struct Options {
    /// Nodes of one cluster. One is picked at random and used until it fails; then the next is.
    urls: Vec<Endpoint>,
    index: IndexTemplate,
    #[serde(default)]
    roll: Roll,
    /// Makes sure that `index` is a data stream.
    #[serde(default)]
    data_stream: bool,
    /// An ingest pipeline.
    pipeline: Option<String>,
    /// Keeps the dots in field names, which the server reads as nesting. By default they become `_`.
    #[serde(default)]
    keep_dots: bool,
    /// The encoded key, or `id:key`.
    api_key: Option<Secret>,
    /// A file that holds the API key.
    api_key_file: Option<LocalPath>,
}

impl Build for Config {
    fn build(&self, cx: &Context) -> Result<Box<dyn Destination>> {
        let Both(options, post) = self;
        ensure!(!options.urls.is_empty(), "`urls` is empty");
        ensure!(!options.data_stream || options.roll == Roll::None, "a data stream rolls by itself; remove `roll`");
        let api_key = Secret::resolve("api_key", options.api_key.as_ref(), options.api_key_file.as_ref())?;
        let poster = Poster::new(post, api_key.map(|key| ("ApiKey", encode_api_key(key))))?.reading_replies();
        let search = Elasticsearch {
            cluster: Arc::new(Cluster::new(poster, &options.urls, options.pipeline.as_deref(), post.timeout.0)),
            actions: Actions {
                index: IndexNamer::new(&options.index, options.roll),
                is_data_stream: options.data_stream,
                renamer: Renamer::new(!options.keep_dots),
                json: Vec::new(),
            },
            limits: Limits::concurrent(post.concurrency),
            stop: cx.stop.clone(),
        };
        Ok(Streaming::boxed(search, cx.batch.size, cx.stop.clone()))
    }

    fn target(&self) -> String {
        let nodes: Vec<_> = self.0.urls.iter().map(Endpoint::to_string).collect();
        format!("index {} at {}", self.0.index.0.as_str(), nodes.join(", "))
    }
}

fn encode_api_key(key: Secret) -> Secret {
    if key.expose().contains(':') { Secret::new(STANDARD.encode(key.expose())) } else { key }
}

/// Writes the two lines of a bulk item.
#[derive(Clone)]
struct Actions {
    index: IndexNamer,
    is_data_stream: bool,
    renamer: Renamer,
    json: Vec<u8>,
}

impl Writer for Actions {
    fn route(&mut self, record: &Record<'_>, out: &mut Vec<u8>) -> Result<(), Refusal> {
        if self.is_data_stream {
            out.extend_from_slice(self.index.name(record).as_bytes());
        }
        Ok(())
    }

    fn write(&mut self, record: &Record<'_>, out: &mut Vec<u8>) -> Result<(), Refusal> {
        out.extend_from_slice(br#"{"create":{"_index":"#);
        json::write_string(self.index.name(record), out);
        _ = writeln!(out, r#","_id":"{}"}}}}"#, record.id());

        self.json.clear();
        record.write_json(&mut self.json);
        let text = simdutf8::basic::from_utf8(&self.json).map_err(|_| Refusal("its JSON is not UTF-8".to_owned()))?;
        if !self.renamer.rewrite(text, out) {
            // Processors dropped `_time`, but data streams and dashboards can't do without it.
            out.pop();
            out.extend_from_slice(if self.json == b"{}" { br#""@timestamp":"# } else { br#","@timestamp":"# });
            Value::Time(record.time_us()).write_json(out);
            out.push(b'}');
        }
        out.push(b'\n');
        Ok(())
    }
}

struct Elasticsearch {
    cluster: Arc<Cluster>,
    actions: Actions,
    limits: Limits,
    stop: Stop,
}

impl Transport for Elasticsearch {
    type Writer = Actions;

    fn writer(&self) -> Actions {
        self.actions.clone()
    }

    fn limits(&self) -> Limits {
        self.limits
    }

    fn send(&mut self, request: Arc<Request>) -> BoxFuture<'static, Reply> {
        let cluster = self.cluster.clone();
        Box::pin(async move { cluster.bulk(&request).await.unwrap_or_else(Reply::Failed) })
    }

    fn check(&mut self) -> Result<()> {
        let index = self.actions.index.fixed_name(crate::host::now_us());
        self.stop.block_on(self.cluster.check(index.as_deref()))?
    }
}
