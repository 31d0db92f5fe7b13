//! Serves connections, and takes each request to the queue.

use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use http::request::Parts;
use http::{Request, StatusCode};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use parking_lot::Mutex;
use shipq_storage::{Origin, Ticket};
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep, timeout};

use super::Config;
use super::body::{self, Receiver};
use super::records::Records;
use super::reply::{self, Refusal, Reply};
use super::request::{self, Content, Kind};
use crate::config::Secret;
use crate::host;
use crate::metrics::Counter;
use crate::record::Format;
use crate::source::listener::{Connection, Handler, Tally};
use crate::source::{Context, Intake};

/// The read buffer of a connection, and so the limit on a request's headers.
const BUFFER_BYTES: usize = 256 << 10;
/// How long a client may go on sending a body that has been refused. Closing sooner would reset the connection, and
/// the client would never see why.
const LINGER: Duration = Duration::from_secs(5);
/// A request waits this long for the rate limit, well within the 10 s after which OTLP clients send it again.
const MAX_THROTTLE: Duration = Duration::from_secs(3);
/// Plain bodies up to this size are split in less time than a change of threads takes.
const INLINE_BYTES: usize = 2 << 20;

pub struct Server {
    intake: Intake,
    token: Option<Secret>,
    idle_timeout: Duration,
    receiver: Receiver,
    /// Bounds the decompressed bodies in memory.
    decoders: Arc<Semaphore>,
    requests: Counter,
    refusals: Tally,
}

/// Why a request was not acknowledged.
enum Failure {
    Refused(Refusal),
    Queue(anyhow::Error),
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

impl Server {
    pub fn new(config: &Config, cx: &Context) -> Result<Self> {
        Ok(Self {
            intake: cx.intake.clone(),
            token: config.token()?,
            idle_timeout: config.idle_timeout.0,
            receiver: Receiver::new(config.max_body_size.0 as usize, config.idle_timeout.0),
            decoders: Arc::new(Semaphore::new(host::threads().max(2))),
            requests: cx.metrics.counter("source_requests_total", "HTTP requests that were acknowledged."),
            refusals: Tally::refusals(cx),
        })
    }

    /// The reply, and the queue's error if there was one.
    async fn answer(&self, request: Request<Incoming>, peer: SocketAddr) -> (Reply, Option<anyhow::Error>) {
        let (head, body) = request.into_parts();
        let kind = Kind::of(&head);
        let (refusal, error) = match self.store(&head, body).await {
            Ok(records) => {
                self.requests.inc();
                return (reply::accepted(kind, records), None);
            }
            Err(Failure::Refused(refusal)) => (refusal, None),
            Err(Failure::Queue(error)) => (unavailable("the queue could not be written"), Some(error)),
        };
        let (status, message) = (refusal.status.as_u16(), &refusal.message);
        self.refusals.add(1, format_args!("refused a request from {peer} with {status}: {message}"));
        (reply::refused(kind, &refusal), error)
    }

    /// Returns how many records the request held, once all are on disk.
    async fn store(&self, head: &Parts, body: Incoming) -> Result<usize, Failure> {
        let content = request::admit(head, self.token.as_ref())?;
        let (body, memory) = self.receiver.receive(body).await?;
        let appended = self.decode_and_append(body, content).await?;
        drop(memory);
        let Some((ticket, records)) = appended else { return Ok(0) };
        self.intake.committed(ticket).await.map_err(Failure::Queue)?;
        Ok(records)
    }

    async fn decode_and_append(&self, body: Vec<u8>, content: Content) -> Result<Option<(Ticket, usize)>, Failure> {
        let deadline = Instant::now() + MAX_THROTTLE;
        let decoder = self.decoders.clone().acquire_owned().await.map_err(|closed| Failure::Queue(closed.into()))?;
        let is_text = matches!(content.kind, Kind::Lines | Kind::Json);
        let inline = is_text && content.compression.is_none() && body.len() <= INLINE_BYTES;
        let max_bytes = self.receiver.max_bytes;
        // The permit goes along, because the work goes on if the client hangs up.
        let decode = move || (body::decode(body, content, max_bytes), decoder);
        let (records, _decoder) = match inline {
            true => decode(),
            false => tokio::task::spawn_blocking(decode).await.map_err(|panic| Failure::Queue(panic.into()))?,
        };
        let records = records?;
        if records.spans.is_empty() {
            return Ok(None);
        }
        let format = if is_text { Format::Text } else { Format::Fields };
        Ok(Some((self.append(&records, format, deadline).await?, records.spans.len())))
    }

    /// Appends all of the records or none, so that a client that sends them again doubles nothing.
    async fn append(&self, records: &Records, format: Format, deadline: Instant) -> Result<Ticket, Failure> {
        let origin = Origin { error: records.error.map(str::to_owned), ..self.intake.origin(format, []) };
        let blocks = records.blocks(&origin, host::now_us(), self.intake.block_bytes());
        loop {
            let was_throttled = !self.intake.throttled_for().is_zero();
            if let Some(ticket) = self.intake.try_append(&blocks, &[]).map_err(Failure::Queue)? {
                return Ok(ticket);
            }
            let wait = self.intake.throttled_for();
            let reason = match wait.is_zero() && !was_throttled {
                true => "the queue is full",
                false if Instant::now() + wait > deadline => "rate_limit is used up",
                false => {
                    sleep(wait).await;
                    continue;
                }
            };
            return Err(Refusal::for_now(StatusCode::TOO_MANY_REQUESTS, reason, wait).into());
        }
    }
}

fn unavailable(message: &str) -> Refusal {
    Refusal::for_now(StatusCode::SERVICE_UNAVAILABLE, message, Duration::ZERO)
}

impl Handler for Server {
    async fn handle(self: Arc<Self>, connection: Connection) -> Result<()> {
        let Connection { mut stream, peer, over_limit, stop } = connection;
        let queue_error = Mutex::new(None);
        let (server, failed, closing) = (&*self, &queue_error, &stop.child());
        let service = service_fn(move |request: Request<Incoming>| async move {
            if over_limit {
                let kind = Kind::of(&request.into_parts().0);
                return Ok(reply::refused(kind, &unavailable("max_connections are open")));
            }
            let (reply, error) = server.answer(request, peer).await;
            if error.is_some() {
                *failed.lock() = error;
                closing.stop();
            }
            Ok::<_, std::convert::Infallible>(reply)
        });
        {
            let mut http = http1::Builder::new();
            http.timer(TokioTimer::new()).header_read_timeout(if over_limit { LINGER } else { self.idle_timeout });
            http.keep_alive(!over_limit).half_close(true).max_buf_size(BUFFER_BYTES);
            let mut served = pin!(http.serve_connection(TokioIo::new(&mut stream), service));
            // A connection's errors are its client's: it sent no HTTP, hung up or fell silent.
            if closing.unless_stopped(served.as_mut()).await.is_err() {
                served.as_mut().graceful_shutdown();
                served.await.ok();
            }
        }
        tokio::io::AsyncWriteExt::shutdown(&mut stream).await.ok();
        closing.unless_stopped(timeout(LINGER, tokio::io::copy(&mut stream, &mut tokio::io::sink()))).await.ok();
        let error = queue_error.lock().take();
        error.map_or(Ok(()), Err)
    }

    fn refusals(&self) -> &Tally {
        &self.refusals
    }
}
