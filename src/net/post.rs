//! Posting NDJSON to one of several equal servers: login, compression and failover.

use std::io::Write;
use std::num::NonZeroU8;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use bytes::Bytes;
use reqwest::header::{
    AUTHORIZATION, CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue,
};
use reqwest::{Client, Method, StatusCode};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Endpoint, basic_auth, http};
use crate::config::{Interval, LocalPath, Map, Secret};
use crate::tls::ClientTls;

/// Several times the bulk reply to a request in which every item failed.
const MAX_REPLY_BYTES: usize = 64 << 20;
/// Of a reply that is at most quoted in an error.
const KEPT_REPLY_BYTES: usize = 64 << 10;

/// The options that the `http` and `elasticsearch` destinations share.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(default)]
pub struct PostOptions {
    /// For basic auth.
    pub username: Option<String>,
    pub password: Option<Secret>,
    /// A file that holds the password.
    pub password_file: Option<LocalPath>,
    /// Sent with every request. Their values are treated as secrets.
    pub headers: Map<Secret>,
    pub compression: Compression,
    /// How many requests may be in flight. 1 keeps the records in order.
    pub concurrency: NonZeroU8,
    /// The longest that one request may take.
    pub timeout: Interval,
    pub tls: ClientTls,
}

impl Default for PostOptions {
    fn default() -> Self {
        Self {
            username: None,
            password: None,
            password_file: None,
            headers: Map::default(),
            compression: Compression::None,
            concurrency: NonZeroU8::new(3).expect("not zero"),
            timeout: Interval::secs(60),
            tls: ClientTls::default(),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(rename = "RequestCompression")]
pub enum Compression {
    None,
    Gzip,
    Zstd,
}

impl Compression {
    /// The low levels: on logs, higher ones cost several times the CPU to save a few percent.
    async fn apply(self, body: Bytes) -> Result<Bytes> {
        let compress: fn(&[u8]) -> std::io::Result<Vec<u8>> = match self {
            Self::None => return Ok(body),
            Self::Zstd => super::zstd::compress,
            Self::Gzip => |body| {
                let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::new(2));
                encoder.write_all(body).and_then(|()| encoder.finish())
            },
        };
        Ok(tokio::task::spawn_blocking(move || compress(&body)).await??.into())
    }

    fn header(self) -> Option<HeaderValue> {
        match self {
            Self::None => None,
            Self::Gzip => Some(HeaderValue::from_static("gzip")),
            Self::Zstd => Some(HeaderValue::from_static("zstd")),
        }
    }
}

/// A server's reply.
pub struct Answer {
    pub status: StatusCode,
    /// Its start, with any secret that the server echoed masked. But see [`Poster::reading_replies`].
    pub body: Vec<u8>,
    pub retry_after: Option<Duration>,
    server: String,
}

impl Answer {
    /// Why the request failed, for grouping dead letters: it doesn't name the server.
    pub fn reason(&self) -> String {
        http::status_error(self.status, &self.body).to_string()
    }

    pub fn error(&self) -> anyhow::Error {
        anyhow!("{}: {}", self.server, self.reason())
    }

    /// Whether another server might do better. The others are about the request, or ask for patience.
    fn is_server_fault(&self) -> bool {
        !self.status.is_success() && !matches!(self.status.as_u16(), 400 | 413 | 414 | 422 | 429)
    }
}

pub struct Poster {
    client: Client,
    headers: HeaderMap,
    compression: Compression,
    secrets: Vec<String>,
    reads_replies: bool,
    /// The server in use, modulo their number. It starts at random, so that a fleet spreads over them.
    current: AtomicUsize,
}

impl Poster {
    /// `token` is a login other than basic auth: the scheme of its `Authorization` header, and the secret.
    pub fn new(options: &PostOptions, token: Option<(&str, Secret)>) -> Result<Self> {
        ensure!(!options.timeout.0.is_zero(), "`timeout` must be above 0");
        let mut headers = HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static("application/x-ndjson"))]);
        let mut secrets = Vec::new();
        let password = Secret::resolve("password", options.password.as_ref(), options.password_file.as_ref())?;
        match (&options.username, password, token) {
            (None, None, None) => {}
            (Some(user), Some(password), None) => {
                headers.insert(AUTHORIZATION, basic_auth(user, password.expose()));
                secrets.push(password.expose().to_owned());
            }
            (None, None, Some((scheme, token))) => {
                headers.insert(AUTHORIZATION, secret_header(scheme, &format!("{scheme} {}", token.expose()))?);
            }
            (_, _, None) => bail!("`username` and `password` go together"),
            (_, _, Some(_)) => bail!("set one kind of login: `username` and `password`, or a key or token"),
        }
        for (name, value) in options.headers.iter() {
            let name =
                HeaderName::try_from(name).ok().context("headers: a name may hold only letters, digits and `-`")?;
            let value = secret_header(name.as_str(), value.expose())?;
            headers.insert(name, value);
        }
        let sensitive = headers.iter().filter(|(name, _)| *name != CONTENT_TYPE);
        let last_words = sensitive.filter_map(|(_, value)| value.to_str().ok()?.rsplit(' ').next());
        secrets.extend(last_words.map(str::to_owned));
        let client = http::client(&options.tls, options.timeout.0)?;
        let current = AtomicUsize::new(fastrand::u16(..).into());
        Ok(Self { client, headers, compression: options.compression, secrets, reads_replies: false, current })
    }

    /// Keeps the body of each success whole and unmasked.
    pub fn reading_replies(self) -> Self {
        Self { reads_replies: true, ..self }
    }

    /// [`Self::call_any`] with the body compressed.
    pub async fn post(&self, servers: &[Endpoint], mut headers: HeaderMap, body: Bytes) -> Result<Answer> {
        let body = self.compression.apply(body).await?;
        headers.extend(self.compression.header().map(|value| (CONTENT_ENCODING, value)));
        self.call_any(servers, Method::POST, headers, body).await
    }

    /// Calls the server in use. If that one is at fault, each of the others is tried once, and the one that works
    /// stays in use.
    pub async fn call_any(
        &self,
        servers: &[Endpoint],
        method: Method,
        headers: HeaderMap,
        body: Bytes,
    ) -> Result<Answer> {
        let mut turn = self.current.load(Ordering::Relaxed);
        let last_turn = turn + servers.len() - 1;
        loop {
            let server = &servers[turn % servers.len()];
            let answer = self.call(server, method.clone(), headers.clone(), body.clone()).await;
            let fault = match &answer {
                Ok(reply) if !reply.is_server_fault() => return answer,
                Ok(reply) => reply.error().to_string(),
                Err(error) => error.to_string(),
            };
            // Requests that fail together move on by one server, not by one each.
            let moved = self.current.compare_exchange(turn, turn + 1, Ordering::Relaxed, Ordering::Relaxed).is_ok();
            if turn == last_turn {
                return answer;
            }
            if moved {
                tracing::warn!("trying the next URL: {fault}");
            }
            turn += 1;
        }
    }

    /// One request to one server, with the login and headers.
    pub async fn call(&self, server: &Endpoint, method: Method, headers: HeaderMap, body: Bytes) -> Result<Answer> {
        let request = server.request(&self.client, method).headers(self.headers.clone()).headers(headers);
        // Left to itself the client omits a length of zero, which some servers won't have in a POST.
        let response = http::send(request.header(CONTENT_LENGTH, body.len()).body(body)).await?;
        let (status, retry_after) = (response.status(), http::retry_after(response.headers(), jiff::Timestamp::now()));
        let body = match self.reads_replies && status.is_success() {
            true => http::read_body(response, MAX_REPLY_BYTES).await?,
            false => {
                let start = http::read_start(response, KEPT_REPLY_BYTES).await?;
                http::mask(&start, self.secrets.iter().chain(&server.secrets()))
            }
        };
        Ok(Answer { status, body, retry_after, server: server.to_string() })
    }
}

fn secret_header(name: &str, text: &str) -> Result<HeaderValue> {
    let value = HeaderValue::try_from(text).ok();
    let mut value = value.with_context(|| format!("the value for `{name}` holds a line break or control character"))?;
    value.set_sensitive(true);
    Ok(value)
}
