//! The addresses that shipq listens on.

use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};

use schemars::JsonSchema;
use serde::Deserialize;

/// An address and port for plain HTTP.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct Listen(pub SocketAddr);

impl TryFrom<String> for Listen {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let address = listen_address(&text, &[("http", ())]).map(|((), socket)| Self(socket));
        address.ok_or("expected an address and port, such as 127.0.0.1:9477")
    }
}

/// Reads `SCHEME://HOST:PORT`, and tells what the scheme stands for. The first of `schemes` may be left out, and a port
/// alone is on loopback.
pub fn listen_address<T: Copy>(text: &str, schemes: &[(&str, T)]) -> Option<(T, SocketAddr)> {
    let (scheme, rest) = text.split_once("://").unwrap_or((schemes.first()?.0, text));
    let &(_, meaning) = schemes.iter().find(|(name, _)| name.eq_ignore_ascii_case(scheme))?;
    let rest = rest.strip_suffix('/').unwrap_or(rest);
    let socket = match rest.strip_prefix(':').unwrap_or(rest).parse() {
        Ok(port) => (Ipv4Addr::LOCALHOST, port).into(),
        // `localhost` may also name ::1, which most senders don't try.
        Err(_) => rest.to_socket_addrs().ok()?.min_by_key(SocketAddr::is_ipv6)?,
    };
    Some((meaning, socket))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Option<String> {
        listen_address(text, &[("tcp", 't'), ("udp", 'u')]).map(|(scheme, socket)| format!("{scheme} {socket}"))
    }

    #[test]
    fn an_address_is_on_loopback_unless_it_says_otherwise() {
        for text in ["514", ":514", "localhost:514", "127.0.0.1:514/", "TCP://:514"] {
            assert_eq!(read(text).unwrap(), "t 127.0.0.1:514", "{text}");
        }
        assert_eq!(read("Udp://[::]:514").unwrap(), "u [::]:514");
        assert_eq!(["127.0.0.1", "70000", "http://:514"].map(read), [const { None }; 3]);
    }
}
