//! The `http` source: lines, JSON and OTLP logs by POST, acknowledged once they are on disk.

mod body;
mod otlp;
mod records;
mod reply;
mod request;
mod server;
mod split;

use std::net::{Ipv4Addr, SocketAddr};
use std::num::NonZeroUsize;

use anyhow::{Result, ensure};
use schemars::JsonSchema;
use serde::Deserialize;
use shipq_storage::{Block, Origin};

use super::listener::{self, Listener, NotListening};
use super::{Build, Context, EachBlock, Source};
use crate::config::{Interval, LocalPath, Secret, Size, listen_address};
use crate::tls::ServerTls;

/// Receives NDJSON, JSON arrays or plain lines at `/`, and OTLP logs at `/v1/logs`.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(rename = "HttpSource")]
pub struct Config {
    /// `HOST:PORT`. The default is `127.0.0.1:4318`, where OpenTelemetry SDKs send.
    listen: Address,
    tls: Option<ServerTls>,
    /// When set, every request needs `Authorization: Bearer TOKEN`.
    #[serde(alias = "token")]
    bearer_token: Option<Secret>,
    /// A file that holds the token.
    #[serde(alias = "token_file")]
    bearer_token_file: Option<LocalPath>,
    /// The largest body, before and after decompression. The default is 32MiB.
    max_body_size: Size,
    /// Further connections get 503. The default is 1024.
    max_connections: NonZeroUsize,
    /// The longest wait for a request's headers, or for more of its body. The default is 2m.
    idle_timeout: Interval,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            listen: Address { socket: (Ipv4Addr::LOCALHOST, 4318).into(), https: false },
            tls: None,
            bearer_token: None,
            bearer_token_file: None,
            max_body_size: Size::mib(32),
            max_connections: listener::DEFAULT_MAX_CONNECTIONS,
            idle_timeout: Interval::secs(120),
        }
    }
}

#[derive(Debug, Clone, Copy, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String", inline, extend("type" = ["string", "integer"]))]
struct Address {
    socket: SocketAddr,
    https: bool,
}

impl TryFrom<String> for Address {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let address = listen_address(&text, &[("http", false), ("https", true), ("tcp", false)]);
        address
            .map(|(https, socket)| Self { socket, https })
            .ok_or("expected an address and port, such as 127.0.0.1:4318")
    }
}

impl Config {
    fn token(&self) -> Result<Option<Secret>> {
        let token = Secret::resolve("bearer_token", self.bearer_token.as_ref(), self.bearer_token_file.as_ref())?;
        ensure!(token.as_ref().is_none_or(|token| !token.expose().trim().is_empty()), "bearer_token is empty");
        Ok(token)
    }
}

impl Build for Config {
    fn check(&self) -> Result<()> {
        ensure!(self.tls.is_some() || !self.listen.https, "an https:// address needs `tls: {{cert_file, key_file}}`");
        ensure!(self.max_body_size <= Size::mib(128), "max_body_size can be at most 128MiB");
        self.token()?;
        listener::check(self.tls.as_ref(), self.idle_timeout)
    }

    fn build(&self, cx: &Context) -> Result<Box<dyn Source>> {
        self.check()?;
        if cx.once {
            return Ok(Box::new(NotListening));
        }
        let server = server::Server::new(self, cx)?;
        Ok(Box::new(Listener::bind(self.listen.socket, self.tls.as_ref(), self.max_connections, server)?))
    }

    fn frame_sample(&self, sample: Vec<u8>, origin: Origin, each: EachBlock<'_>) -> Result<()> {
        let records = split::split(sample, false)?;
        each(Block::new(origin, crate::host::now_us(), records.data, records.spans))
    }
}
