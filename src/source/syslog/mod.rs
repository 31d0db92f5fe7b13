//! The `syslog` source. It only frames messages; each consumer parses them as it reads the queue.

mod framing;
mod sink;
mod tcp;
mod udp;

use std::net::{Ipv4Addr, SocketAddr};
use std::num::NonZeroUsize;

use anyhow::{Result, ensure};
use schemars::JsonSchema;
use serde::Deserialize;
use shipq_storage::{Block, Origin};

use self::framing::{Ending, Framer, Framing};
use self::sink::Sink;
use super::listener::{self, Listener, NotListening, Tally};
use super::{Build, Context, EachBlock, Source};
use crate::config::{Interval, Size, listen_address};
use crate::record::decode::syslog::{Protocol, ZONE_FIELD};
use crate::record::{Format, OnError};
use crate::time::Zone;
use crate::tls::ServerTls;

/// Receives syslog over TCP, TLS or UDP.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(rename = "SyslogSource")]
pub struct Config {
    /// `tcp://HOST:PORT` or `udp://HOST:PORT`. The default is `tcp://127.0.0.1:9999`.
    listen: Address,
    /// Makes a TCP listener speak TLS.
    tls: Option<ServerTls>,
    /// How messages are parsed.
    protocol: Protocol,
    framing: Framing,
    /// The zone of timestamps that name none. The default is UTC.
    timezone: Option<Zone>,
    /// What becomes of a message that doesn't parse.
    on_error: Option<OnError>,
    /// A longer message over TCP ships in pieces marked with `_error`. The default is 256KiB.
    max_message_size: Size,
    /// Further connections are closed at once. The default is 1024.
    max_connections: NonZeroUsize,
    /// A connection that is silent for this long is closed. The default is 1h.
    idle_timeout: Interval,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            listen: Address { transport: Transport::Tcp, socket: (Ipv4Addr::LOCALHOST, 9999).into() },
            tls: None,
            protocol: Protocol::Auto,
            framing: Framing::Auto,
            timezone: None,
            on_error: None,
            max_message_size: Size(256 << 10),
            max_connections: listener::DEFAULT_MAX_CONNECTIONS,
            idle_timeout: Interval::secs(3600),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Transport {
    Tcp,
    /// TCP that must not be left without `tls`.
    Tls,
    Udp,
}

#[derive(Debug, Clone, Copy, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String", inline)]
struct Address {
    transport: Transport,
    socket: SocketAddr,
}

impl TryFrom<String> for Address {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let schemes = [("tcp", Transport::Tcp), ("tls", Transport::Tls), ("udp", Transport::Udp)];
        let address = listen_address(&text, &schemes).map(|(transport, socket)| Self { transport, socket });
        address.ok_or("expected tcp://HOST:PORT or udp://HOST:PORT, such as tcp://127.0.0.1:9999")
    }
}

impl Config {
    fn format(&self) -> Format {
        Format::Syslog { protocol: self.protocol, on_error: self.on_error }
    }

    fn zone_field(&self) -> Option<(String, String)> {
        self.timezone.as_ref().map(|zone| (ZONE_FIELD.to_owned(), zone.as_str().to_owned()))
    }
}

impl Build for Config {
    fn check(&self) -> Result<()> {
        match self.listen.transport {
            Transport::Udp => ensure!(self.tls.is_none(), "`tls` needs a tcp:// address"),
            Transport::Tls => ensure!(self.tls.is_some(), "a tls:// address needs `tls: {{cert_file, key_file}}`"),
            Transport::Tcp => {}
        }
        let allowed = Size(64)..=Size::mib(64);
        ensure!(allowed.contains(&self.max_message_size), "max_message_size must be between 64 bytes and 64MiB");
        listener::check(self.tls.as_ref(), self.idle_timeout)
    }

    fn build(&self, cx: &Context) -> Result<Box<dyn Source>> {
        self.check()?;
        if cx.once {
            return Ok(Box::new(NotListening));
        }
        let sink = Sink::new(self, cx);
        if self.listen.transport == Transport::Udp {
            return Ok(Box::new(udp::Udp::bind(self.listen.socket, sink)?));
        }
        let handler = tcp::Tcp {
            sink,
            framing: self.framing,
            max_message_bytes: self.max_message_size.0 as usize,
            idle_timeout: self.idle_timeout.0,
            refusals: Tally::refusals(cx),
        };
        Ok(Box::new(Listener::bind(self.listen.socket, self.tls.as_ref(), self.max_connections, handler)?))
    }

    fn frame_sample(&self, sample: Vec<u8>, mut origin: Origin, each: EachBlock<'_>) -> Result<()> {
        origin.format = self.format().code();
        origin.fields.extend(self.zone_field());
        let (frames, _) = Framer::new(self.framing, self.max_message_size.0 as usize).split(&sample, Ending::Closed);
        let spans = frames.runs().flat_map(|(_, spans)| spans).copied().collect();
        each(Block::new(origin, crate::host::now_us(), sample, spans))
    }
}
