//! What the listening sources share: the accept loop with its limits, TLS, and an orderly stop.

use std::fmt;
use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, ensure};
use parking_lot::Mutex;
use rustix::net::sockopt;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;
use tokio_util::either::Either;

use super::{Context, Source};
use crate::config::Interval;
use crate::metrics::{Counter, Gauge};
use crate::stop::{Stop, runtime};
use crate::tls::ServerTls;

pub const DEFAULT_MAX_CONNECTIONS: NonZeroUsize = NonZeroUsize::new(1024).unwrap();
/// How long open connections get to finish after the order to stop.
pub const STOP_GRACE: Duration = Duration::from_secs(2);
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// Connections past the limit that may be open at once, only to be told so.
const MAX_TURNED_AWAY: usize = 64;
const BACKLOG: u32 = 1024;
const ACCEPT_RETRY: Duration = Duration::from_millis(200);
/// Finds peers that vanished, whose connections would otherwise count against the limit.
const KEEPALIVE_IDLE: Duration = Duration::from_secs(120);
/// Ends the connection of a peer that takes no more of what it is sent.
const UNRESPONSIVE: Duration = Duration::from_secs(300);
const WARN_EVERY: Duration = Duration::from_secs(10);

/// Checks the options that every listener has.
pub fn check(tls: Option<&ServerTls>, idle_timeout: Interval) -> Result<()> {
    ensure!(!idle_timeout.0.is_zero(), "idle_timeout must be above 0");
    tls.map_or(Ok(()), |tls| tls.build().map(drop))
}

/// Counts something that senders can cause at will, and logs it seldom enough that they can't flood the log.
pub struct Tally {
    counter: Counter,
    warned: Mutex<Option<Instant>>,
}

impl Tally {
    pub fn refusals(cx: &Context) -> Self {
        Self::new(cx.metrics.counter("source_refusals_total", "Connections and requests that were refused."))
    }

    pub fn new(counter: Counter) -> Self {
        Self { counter, warned: Mutex::new(None) }
    }

    pub fn add(&self, count: u64, what: fmt::Arguments<'_>) {
        self.counter.inc_by(count);
        let mut warned = self.warned.lock();
        if warned.is_none_or(|at| at.elapsed() >= WARN_EVERY) {
            *warned = Some(Instant::now());
            tracing::warn!("{what} ({} so far)", self.counter.get());
        }
    }
}

pub type Stream = Either<TcpStream, Box<TlsStream<TcpStream>>>;

/// One sender's connection, after any TLS handshake.
pub struct Connection {
    pub stream: Stream,
    pub peer: SocketAddr,
    /// The connection is one too many: its handler should say so, if the protocol can, and return.
    pub over_limit: bool,
    /// Once given, the handler has [`STOP_GRACE`] to return.
    pub stop: Stop,
}

/// Speaks a protocol on the connections of a [`Listener`].
pub trait Handler: Send + Sync + 'static {
    /// An error means that the queue failed, and ends the source. A sender's faults are not errors.
    fn handle(self: Arc<Self>, connection: Connection) -> impl Future<Output = Result<()>> + Send;

    fn refusals(&self) -> &Tally;
}

/// A bound TCP socket.
pub struct Listener<H> {
    handler: H,
    socket: TcpListener,
    tls: Option<TlsAcceptor>,
    max_connections: usize,
}

impl<H> Listener<H> {
    pub fn bind(address: SocketAddr, tls: Option<&ServerTls>, limit: NonZeroUsize, handler: H) -> Result<Self> {
        let tls = tls.map(ServerTls::build).transpose()?.map(|config| {
            let mut config = Arc::unwrap_or_clone(config);
            // A sender that only writes would close with the tickets unread, and the reset discards its last messages.
            config.send_tls13_tickets = 0;
            TlsAcceptor::from(Arc::new(config))
        });
        let socket = listen(address).with_context(|| format!("cannot listen on TCP {address}"))?;
        Ok(Self { handler, socket, tls, max_connections: limit.get() })
    }
}

impl<H: Handler> Source for Listener<H> {
    /// Serves until the order to stop or a handler's error, then lets the open connections finish.
    fn run(self: Box<Self>, cx: &Context) -> Result<()> {
        let Self { handler, socket, tls, max_connections } = *self;
        tracing::info!("listening on TCP {}", socket.local_addr()?);
        let mut open = Open {
            handler: Arc::new(handler),
            tls,
            max_connections,
            admitted: JoinSet::new(),
            turned_away: JoinSet::new(),
            gauge: cx.metrics.gauge("source_connections", "Connections that senders have open."),
            stop: cx.stop.child(),
        };
        runtime().block_on(async {
            let served = open.accept_from(&socket).await;
            open.stop.stop();
            let backlog = open.accept_backlog(socket);
            served.and(backlog).and(open.finish().await)
        })
    }
}

fn listen(address: SocketAddr) -> std::io::Result<TcpListener> {
    let _runtime = runtime().enter();
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    // Accepted sockets inherit these.
    socket.set_nodelay(true)?;
    socket.set_keepalive(true)?;
    sockopt::set_tcp_keepidle(&socket, KEEPALIVE_IDLE)?;
    sockopt::set_tcp_user_timeout(&socket, UNRESPONSIVE.as_millis() as u32)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

/// The open connections of a listener.
struct Open<H> {
    handler: Arc<H>,
    tls: Option<TlsAcceptor>,
    max_connections: usize,
    admitted: JoinSet<Result<()>>,
    turned_away: JoinSet<Result<()>>,
    gauge: Gauge,
    stop: Stop,
}

impl<H: Handler> Open<H> {
    async fn accept_from(&mut self, socket: &TcpListener) -> Result<()> {
        loop {
            self.gauge.set(self.admitted.len() as f64);
            tokio::select! {
                biased;
                () = self.stop.stopped() => return Ok(()),
                Some(ended) = self.admitted.join_next() => ended??,
                Some(ended) = self.turned_away.join_next() => ended??,
                accepted = socket.accept() => match accepted {
                    Ok((stream, peer)) => self.start(stream, peer),
                    Err(error) => {
                        self.handler.refusals().add(1, format_args!("cannot accept a connection: {error}"));
                        tokio::time::sleep(ACCEPT_RETRY).await;
                    }
                },
            }
        }
    }

    /// Takes the connections that the kernel has accepted, whose senders may think their data received, and closes
    /// the socket.
    fn accept_backlog(&mut self, socket: TcpListener) -> Result<()> {
        let socket = socket.into_std()?;
        for (stream, peer) in std::iter::from_fn(|| socket.accept().ok()).take(BACKLOG as usize) {
            stream.set_nonblocking(true)?;
            self.start(TcpStream::from_std(stream)?, peer);
        }
        Ok(())
    }

    fn start(&mut self, stream: TcpStream, peer: SocketAddr) {
        let limit = self.max_connections;
        let over_limit = self.admitted.len() >= limit;
        if over_limit {
            self.handler.refusals().add(1, format_args!("refused {peer}: max_connections ({limit}) are open"));
            if self.turned_away.len() >= MAX_TURNED_AWAY {
                return;
            }
        }
        let (handler, tls, stop) = (self.handler.clone(), self.tls.clone(), self.stop.clone());
        let task = async move {
            match secure(stream, tls).await {
                Ok(stream) => return handler.handle(Connection { stream, peer, over_limit, stop }).await,
                // A load balancer's health check connects and hangs up.
                Err(error) if error.kind() == std::io::ErrorKind::UnexpectedEof => {}
                Err(error) => handler.refusals().add(1, format_args!("refused {peer}: TLS handshake failed: {error}")),
            }
            Ok(())
        };
        let tasks = if over_limit { &mut self.turned_away } else { &mut self.admitted };
        tasks.spawn(tracing::Instrument::in_current_span(task));
    }

    async fn finish(mut self) -> Result<()> {
        let mut result = Ok(());
        let all_ended = async {
            while let Some(ended) = self.admitted.join_next().await {
                if let Err(error) = ended.unwrap_or_else(|panic| Err(panic.into())) {
                    result = Err(error);
                }
            }
        };
        timeout(STOP_GRACE, all_ended).await.ok();
        self.admitted.shutdown().await;
        self.gauge.set(0.0);
        result
    }
}

async fn secure(stream: TcpStream, tls: Option<TlsAcceptor>) -> std::io::Result<Stream> {
    let Some(tls) = tls else { return Ok(Either::Left(stream)) };
    Ok(Either::Right(Box::new(timeout(HANDSHAKE_TIMEOUT, tls.accept(stream)).await??)))
}

/// Stands in for a listener under `--once`: a socket holds nothing yet, and a daemon may be using the port.
pub struct NotListening;

impl Source for NotListening {
    fn run(self: Box<Self>, _: &Context) -> Result<()> {
        tracing::info!("not listening, because of --once");
        Ok(())
    }
}
