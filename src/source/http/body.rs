//! From a request's body to its records, within limits of size, memory and time.

use std::io::{self, Read};
use std::time::Duration;

use encoding_rs::{Encoding, UTF_8};
use flate2::bufread::{MultiGzDecoder, ZlibDecoder};
use http::StatusCode;
use http_body_util::BodyExt;
use hyper::body::{Body as _, Incoming};
use tokio::sync::{Semaphore, SemaphorePermit};

use super::records::Records;
use super::reply::Refusal;
use super::request::{Compression, Content, Kind};
use super::{otlp, split};
use crate::config::Size;

/// All bodies together may take this many times the size of the largest.
const BODIES_IN_MEMORY: usize = 8;
const MIN_MEMORY_BYTES: usize = 64 << 20;
/// The start of each body doesn't count, so that large requests can't crowd small ones out.
const UNCOUNTED_BYTES: usize = 256 << 10;

/// Receives the bodies of one listener.
pub struct Receiver {
    pub max_bytes: usize,
    idle_timeout: Duration,
    /// One permit a byte. Only bytes that have arrived count, so a promise of a large body holds up nobody.
    memory: Semaphore,
}

impl Receiver {
    pub fn new(max_bytes: usize, idle_timeout: Duration) -> Self {
        Self { max_bytes, idle_timeout, memory: Semaphore::new((BODIES_IN_MEMORY * max_bytes).max(MIN_MEMORY_BYTES)) }
    }

    /// The whole body, and its share of the memory.
    pub async fn receive(&self, mut body: Incoming) -> Result<(Vec<u8>, SemaphorePermit<'_>), Refusal> {
        let declared = body.size_hint().lower();
        if declared > self.max_bytes as u64 {
            return Err(too_large("", self.max_bytes));
        }
        let mut data = Vec::with_capacity((declared as usize).min(4 << 20));
        let mut memory = self.reserve(0)?;
        let stalled = |_| Refusal::new(StatusCode::REQUEST_TIMEOUT, "the body stalled for longer than idle_timeout");
        while let Some(frame) = tokio::time::timeout(self.idle_timeout, body.frame()).await.map_err(stalled)? {
            let frame = frame.map_err(|error| bad(format!("the body is incomplete: {error}")))?;
            let Some(chunk) = frame.data_ref() else { continue };
            if data.len() + chunk.len() > self.max_bytes {
                return Err(too_large("", self.max_bytes));
            }
            let counted = (data.len() + chunk.len()).saturating_sub(UNCOUNTED_BYTES);
            memory.merge(self.reserve(counted - memory.num_permits())?);
            data.extend_from_slice(chunk);
        }
        Ok((data, memory))
    }

    /// Never waits: requests that each hold a part would wait for each other.
    fn reserve(&self, bytes: usize) -> Result<SemaphorePermit<'_>, Refusal> {
        self.memory.try_acquire_many(bytes as u32).map_err(|_| {
            Refusal::for_now(StatusCode::TOO_MANY_REQUESTS, "too many large requests at once", Duration::ZERO)
        })
    }
}

pub fn decode(body: Vec<u8>, content: Content, max_bytes: usize) -> Result<Records, Refusal> {
    let body = match content.compression {
        Some(compression) if !body.is_empty() => decompress(body, compression, max_bytes)?,
        _ => body,
    };
    if body.starts_with(b"\x1f\x8b") || body.starts_with(b"\x28\xb5\x2f\xfd") {
        return Err(bad("the body is compressed, and Content-Encoding doesn't say so".to_owned()));
    }
    let otlp = match content.kind {
        Kind::Lines | Kind::Json => {
            return Ok(split::split(to_utf8(body, content.charset), content.kind == Kind::Json)?);
        }
        Kind::OtlpProtobuf => otlp::from_protobuf(&body, max_bytes),
        Kind::OtlpJson => otlp::from_json(to_utf8(body, content.charset), max_bytes),
    };
    otlp.map_err(|error| match error.downcast::<super::records::TooLarge>() {
        Ok(limit) => limit.into(),
        Err(error) => bad(format!("the body is not an OTLP logs request: {error:#}")),
    })
}

/// Takes the body, so that it is freed before the records are made.
fn decompress(body: Vec<u8>, compression: Compression, max_bytes: usize) -> Result<Vec<u8>, Refusal> {
    let read = |body: &[u8]| -> io::Result<Vec<u8>> {
        let decoder: Box<dyn Read + '_> = match compression {
            Compression::Gzip => Box::new(MultiGzDecoder::new(body)),
            Compression::Deflate => Box::new(ZlibDecoder::new(body)),
            Compression::Zstd => Box::new(zstd::Decoder::with_buffer(body)?),
        };
        let mut data = Vec::with_capacity((8 * body.len()).min(max_bytes));
        decoder.take(max_bytes as u64 + 1).read_to_end(&mut data)?;
        Ok(data)
    };
    match read(&body) {
        Ok(data) if data.len() > max_bytes => Err(too_large("decompressed ", max_bytes)),
        Ok(data) => Ok(data),
        Err(error) => Err(bad(format!("the body doesn't decompress: {error}"))),
    }
}

/// A byte-order mark overrides the header. What claims to be UTF-8 stays as it is, so that only its bad records are
/// marked.
fn to_utf8(mut body: Vec<u8>, charset: &'static Encoding) -> Vec<u8> {
    let (charset, mark_len) = Encoding::for_bom(&body).unwrap_or((charset, 0));
    if charset != UTF_8 {
        let (text, _, is_malformed) = charset.decode(&body);
        let mut text = text.into_owned().into_bytes();
        if is_malformed {
            mark_as_invalid(&mut text);
        }
        return text;
    }
    body.drain(..mark_len);
    body
}

/// Turns each U+FFFD into the start of a longer character. That decodes to U+FFFD again, and sets the record's `_error`.
fn mark_as_invalid(text: &mut [u8]) {
    let mut rest = text;
    while let Some(at) = memchr::memmem::find(rest, "\u{fffd}".as_bytes()) {
        rest = &mut rest[at..];
        rest[0] = 0xF0;
    }
}

fn bad(message: String) -> Refusal {
    Refusal::new(StatusCode::BAD_REQUEST, message)
}

fn too_large(which: &str, max_bytes: usize) -> Refusal {
    let message = format!("the {which}body is larger than max_body_size ({})", Size(max_bytes as u64));
    Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, message)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn texts(body: &[u8], compression: Option<Compression>, charset: &'static Encoding) -> Result<Vec<String>, u16> {
        let records = decode(body.to_vec(), Content { kind: Kind::Lines, compression, charset }, 1000);
        records.map(|records| records.texts()).map_err(|refusal| refusal.status.as_u16())
    }

    fn gzip(data: &[u8]) -> Vec<u8> {
        let mut out = Vec::new();
        flate2::read::GzEncoder::new(data, flate2::Compression::fast()).read_to_end(&mut out).unwrap();
        out
    }

    #[test]
    fn compressed_bodies_are_read_whole_or_refused() {
        let zstd = |data: &[u8]| zstd::encode_all(data, 1).unwrap();
        for (compression, compress) in [(Compression::Gzip, gzip as fn(&[u8]) -> Vec<u8>), (Compression::Zstd, zstd)] {
            let read = |body: &[u8]| texts(body, Some(compression), UTF_8);
            let two_members = [compress(b"a\n"), compress(b"b\n")].concat();
            assert_eq!(read(&two_members).unwrap(), ["a", "b"]);
            assert_eq!(read(&two_members[..two_members.len() - 2]), Err(400));
            assert_eq!(texts(&two_members, None, UTF_8), Err(400));
            assert!(read(&compress(&[b'x'; 1000])).is_ok());
            assert_eq!(read(&compress(&[b'x'; 1001])), Err(413));
        }
    }

    #[test]
    fn text_is_decoded_as_its_mark_or_header_says() {
        assert_eq!(texts(b"\xEF\xBB\xBF\xC3\xA9", None, encoding_rs::WINDOWS_1252).unwrap(), ["é"]);
        assert_eq!(texts(b"\xFF\xFE\xE9\0\n\0a\0", None, UTF_8).unwrap(), ["é", "a"]);
        assert_eq!(texts(b"\xE9", None, encoding_rs::WINDOWS_1252).unwrap(), ["é"]);
    }

    #[test]
    fn what_is_malformed_in_another_charset_stays_invalid_in_its_own_record() {
        let text = to_utf8(b"\xFF\xFEa\0\0\xD8\n\0b\0".to_vec(), UTF_8);
        assert_eq!(String::from_utf8_lossy(&text), "a\u{fffd}\nb");
        assert_eq!(str::from_utf8(&text).unwrap_err().valid_up_to(), 1);
    }
}
