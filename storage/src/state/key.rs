//! The keys of the one redb table. One table means that a commit rewrites one tree.

use crate::Position;

/// Its value is the format's number.
pub(crate) const FORMAT: &[u8] = b"format";
pub(crate) const HEAD: &[u8] = b"head";
pub(crate) const SEGMENTS: &[u8] = b"l";
pub(crate) const CONSUMERS: &[u8] = b"c";
pub(crate) const SOURCES: &[u8] = b"s";
pub(crate) const BUNDLES: &[u8] = b"b";

pub(crate) fn segment(start: Position) -> Vec<u8> {
    numbered(SEGMENTS, &[start.offset])
}

pub(crate) fn consumer(name: &str) -> Vec<u8> {
    [CONSUMERS, name.as_bytes()].concat()
}

/// With an empty `key`, the prefix of all that source's keys. No name holds 0xFF, which isn't UTF-8.
pub(crate) fn source(name: &str, key: &[u8]) -> Vec<u8> {
    [SOURCES, name.as_bytes(), &[0xFF], key].concat()
}

/// The name in a source's key that has lost its prefix.
pub(crate) fn source_name(suffix: &[u8]) -> String {
    String::from_utf8_lossy(suffix.split(|&byte| byte == 0xFF).next().unwrap_or_default()).into_owned()
}

pub(crate) fn numbered(prefix: &[u8], numbers: &[u64]) -> Vec<u8> {
    prefix.iter().copied().chain(numbers.iter().flat_map(|number| number.to_be_bytes())).collect()
}
