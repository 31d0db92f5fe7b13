//! bincode values, and the envelope that gives a small file its magic, version and checksum.

use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};

/// The version of everything that is written to a data folder.
pub(crate) const FORMAT: u32 = 2;
pub(crate) const READABLE_FORMATS: std::ops::RangeInclusive<u32> = 1..=FORMAT;

pub(crate) fn encode(value: &impl Serialize) -> Vec<u8> {
    bincode::serde::encode_to_vec(value, bincode::config::standard()).expect("plain data encodes into memory")
}

pub(crate) fn decode<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Option<T> {
    // bincode allocates whatever length a string claims, unless it has a limit.
    let config = bincode::config::standard().with_limit::<{ 1 << 30 }>();
    bincode::serde::borrow_decode_from_slice(bytes, config).ok().map(|(value, _)| value)
}

/// Magic (8), format (4), payload, then a CRC (4) of all that.
pub(crate) fn seal(magic: &[u8; 8], payload: &[u8]) -> Vec<u8> {
    let mut bytes = [magic, &FORMAT.to_le_bytes()[..], payload].concat();
    bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
    bytes
}

/// The payload, or `None` for damage. An intact envelope of an unknown format is an error.
pub(crate) fn unseal<'a>(magic: &[u8; 8], bytes: &'a [u8], path: &Path) -> Result<Option<&'a [u8]>> {
    let intact = bytes.split_last_chunk().filter(|(body, crc)| crc32fast::hash(body) == u32::from_le_bytes(**crc));
    let Some((format, payload)) = intact.and_then(|(body, _)| body.strip_prefix(magic)?.split_first_chunk()) else {
        return Ok(None);
    };
    match u32::from_le_bytes(*format) {
        known if READABLE_FORMATS.contains(&known) => Ok(Some(payload)),
        other => Err(Error::UnknownFormat { path: path.to_owned(), found: other.to_string() }),
    }
}

/// Stores `Bytes` in one piece. serde would go through them one by one.
pub(crate) mod raw {
    use bytes::Bytes;
    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(bytes: &Bytes, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(bytes)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Bytes, D::Error> {
        <&[u8]>::deserialize(deserializer).map(Bytes::copy_from_slice)
    }
}
