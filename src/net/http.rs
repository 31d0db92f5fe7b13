//! The HTTP client that every component uses, and errors that name their cause.

use std::error::Error;
use std::io;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use jiff::Timestamp;
use reqwest::header::{HeaderMap, RETRY_AFTER};
use reqwest::{Client, ClientBuilder, RequestBuilder, Response, StatusCode, redirect};

use crate::tls::ClientTls;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Shorter than the idle limit of common load balancers (60 s), so a request rarely meets a closed connection.
const IDLE_TIMEOUT: Duration = Duration::from_secs(50);
const EXCERPT_CHARS: usize = 400;
/// Anything shorter is no secret, and masking it would garble the text around it.
const MIN_SECRET_BYTES: usize = 4;

/// A server's reply with `secrets` masked: some echo what they were sent.
pub fn mask(body: &[u8], secrets: impl Iterator<Item: AsRef<str>>) -> Vec<u8> {
    let secrets = secrets.filter(|secret| secret.as_ref().len() >= MIN_SECRET_BYTES);
    secrets.fold(String::from_utf8_lossy(body).into_owned(), |text, secret| text.replace(secret.as_ref(), "***")).into()
}

/// A client with no limit on a request's total time, for callers that stream a reply.
pub fn builder(tls: &ClientTls) -> Result<ClientBuilder> {
    Ok(Client::builder()
        .use_preconfigured_tls(tls.build()?)
        .user_agent(concat!("shipq/", env!("CARGO_PKG_VERSION")))
        // Following a 301 or 302 turns a POST into a GET, whose 200 would pass for a delivery.
        .redirect(redirect::Policy::none())
        .connect_timeout(CONNECT_TIMEOUT)
        .pool_idle_timeout(IDLE_TIMEOUT))
}

/// A client whose requests, reply included, take at most `timeout`.
pub fn client(tls: &ClientTls, timeout: Duration) -> Result<Client> {
    builder(tls)?.timeout(timeout).build().context("cannot set up the HTTP client")
}

/// Sends a request. Any status is a success here: see [`status_error`].
pub async fn send(request: RequestBuilder) -> Result<Response> {
    request.send().await.map_err(explain)
}

#[derive(Debug, thiserror::Error)]
#[error("the server's reply is longer than {0} bytes")]
pub struct ReplyTooLong(usize);

/// Reads a reply's body, refusing one of more than `limit` bytes.
pub async fn read_body(response: Response, limit: usize) -> Result<Vec<u8>> {
    let body = read_start(response, limit).await?;
    ensure!(body.len() <= limit, ReplyTooLong(limit));
    Ok(body)
}

/// Reads a reply's body until it ends or has more than `enough` bytes.
pub async fn read_start(mut response: Response, enough: usize) -> Result<Vec<u8>> {
    let mut body = Vec::new();
    while body.len() <= enough
        && let Some(chunk) = response.chunk().await.map_err(explain)?
    {
        body.extend_from_slice(&chunk);
    }
    Ok(body)
}

/// Says whether the address, TLS or the server's silence is at fault. Of the URL, only the origin appears.
pub fn explain(error: reqwest::Error) -> anyhow::Error {
    let server = error.url().map_or_else(|| "the server".to_owned(), |url| url.origin().ascii_serialization());
    let error = error.without_url();
    let causes = || std::iter::successors(Some(&error as &(dyn Error + 'static)), |&cause| next_cause(cause));
    let root = causes().last().map(ToString::to_string).unwrap_or_default();
    match causes().find_map(|cause| cause.downcast_ref::<rustls::Error>()) {
        Some(rustls::Error::InvalidMessage(_)) => {
            anyhow!("TLS with {server} failed: it does not speak TLS; try http://")
        }
        Some(tls @ rustls::Error::InvalidCertificate(rustls::CertificateError::UnknownIssuer)) => {
            anyhow!("TLS with {server} failed: {tls}; name its CA in tls.ca_file")
        }
        Some(tls) => anyhow!("TLS with {server} failed: {tls}"),
        None if error.is_connect() => anyhow!("cannot connect to the address {server}: {root}"),
        None if error.is_timeout() => anyhow!("{server} did not answer in time"),
        None => anyhow!("the connection to {server} broke: {root}"),
    }
}

/// `io::Error::source` skips the error that it wraps.
fn next_cause<'a>(error: &'a (dyn Error + 'static)) -> Option<&'a (dyn Error + 'static)> {
    match error.downcast_ref::<io::Error>().and_then(io::Error::get_ref) {
        Some(inner) => Some(inner),
        None => error.source(),
    }
}

/// An error for a reply that isn't a success, with the start of its body.
pub fn status_error(status: StatusCode, body: &[u8]) -> anyhow::Error {
    let cause = match status.as_u16() {
        300..=399 => "the server redirects; configure the final URL",
        401 | 407 => "the server refused the credentials",
        403 => "permission denied",
        _ => "the server refused the request",
    };
    match excerpt(&String::from_utf8_lossy(body)) {
        text if text.is_empty() => anyhow!("{cause}: HTTP {status}"),
        text => anyhow!("{cause}: HTTP {status}: {text}"),
    }
}

/// The start of a server's text as one line that is safe on a terminal.
pub fn excerpt(text: &str) -> String {
    let words = text.split(|c: char| c.is_whitespace() || c.is_control()).filter(|word| !word.is_empty());
    let line: String = words.flat_map(|word| word.chars().chain([' '])).take(EXCERPT_CHARS).collect();
    line.trim_end().to_owned()
}

/// How long `Retry-After` asks to wait, in either of its forms.
pub fn retry_after(headers: &HeaderMap, now: Timestamp) -> Option<Duration> {
    let text = headers.get(RETRY_AFTER)?.to_str().ok()?.trim();
    if let Ok(seconds) = text.parse() {
        return Some(Duration::from_secs(seconds));
    }
    let until = jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(text).ok()?;
    until.duration_since(now).try_into().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_reads_seconds_and_dates() {
        let now = "2027-01-02T10:00:00Z".parse().unwrap();
        let read = |text: &str| retry_after(&HeaderMap::from_iter([(RETRY_AFTER, text.parse().unwrap())]), now);
        assert_eq!(read("7"), Some(Duration::from_secs(7)));
        assert_eq!(read("Sat, 02 Jan 2027 10:01:30 GMT"), Some(Duration::from_secs(90)));
        assert_eq!(read("Sat, 02 Jan 2027 09:00:00 GMT"), None);
        assert_eq!(read("soon"), None);
    }

    #[test]
    fn a_servers_text_becomes_one_short_line() {
        assert_eq!(excerpt(" bad\r\n\x1b[2J  line\n"), "bad [2J line");
        assert_eq!(excerpt(&"é".repeat(9000)).chars().count(), EXCERPT_CHARS);
    }
}
