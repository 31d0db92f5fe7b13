//! A few hashes that recognise the bytes seen so far, in whatever file they turn up.

use std::io;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

/// How many bytes one hash covers.
pub const WINDOW_BYTES: u64 = 1024;
/// How much of a new file is hashed on sight.
pub const HEAD_BYTES: u64 = 4096;

pub trait Bytes {
    /// Fills `buffer`, unless the content ends first.
    fn read_at(&mut self, offset: u64, buffer: &mut [u8]) -> io::Result<usize>;

    fn length(&mut self) -> io::Result<u64>;
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fingerprint {
    len: u64,
    /// Hashes of the windows that end at offsets 1, 2, 4, 8 and so on. They recognise a copy of any shorter length.
    rungs: Vec<u32>,
    /// The hash of the window that ends at `len`.
    tail: u64,
}

/// How some content relates to what was seen.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Likeness {
    Different,
    /// It starts with all that was seen.
    Continues,
    /// It agrees as far as it goes, and this is its own fingerprint.
    Shorter(Fingerprint),
}

impl Fingerprint {
    /// The fingerprint of the first [`HEAD_BYTES`].
    pub fn of_head(content: &mut impl Bytes) -> io::Result<Self> {
        let mut head = [0; HEAD_BYTES as usize];
        let count = content.read_at(0, &mut head)?;
        let mut fingerprint = Self::default();
        fingerprint.extend(0, &head[..count]);
        Ok(fingerprint)
    }

    /// The fingerprint of everything. It reads only the windows, in ascending order.
    pub fn of(content: &mut impl Bytes) -> io::Result<Self> {
        let mut rungs = Self::of_head(content)?.rungs;
        while let Some(hash) = window_hash(content, 1 << rungs.len())? {
            rungs.push(hash as u32);
        }
        let len = content.length()?;
        let tail = window_hash(content, len)?.ok_or_else(|| io::Error::other("the file shrank while it was read"))?;
        let mut fingerprint = Self { len, rungs, tail };
        // A file that grew meanwhile may have passed a rung.
        while 1 << fingerprint.rungs.len() <= len {
            fingerprint.rungs.push(window_hash(content, 1 << fingerprint.rungs.len())?.unwrap_or(0) as u32);
        }
        Ok(fingerprint)
    }

    pub fn len(&self) -> u64 {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The length, and the hash of the window before it.
    pub(super) fn end(&self) -> (u64, u64) {
        (self.len, self.tail)
    }

    /// What it was when it had this earlier [`Self::end`].
    pub(super) fn cut_to(&self, (len, tail): (u64, u64)) -> Option<Self> {
        let rungs = self.rungs.get(..=len.checked_ilog2()? as usize)?.to_vec();
        (len < self.len).then_some(Self { len, rungs, tail })
    }

    /// A writer without `O_APPEND` starts every generation with zeros, so they say nothing.
    pub(super) fn ends_in_hole(&self) -> bool {
        self.tail == xxh3_64(&[0; WINDOW_BYTES as usize])
    }

    /// Takes in `bytes`, found at `offset`. They start at 0, or at least a window before the end of what was seen.
    pub fn extend(&mut self, offset: u64, bytes: &[u8]) {
        let len = offset + bytes.len() as u64;
        if len <= self.len {
            return;
        }
        let hash =
            |end: u64| xxh3_64(&bytes[(end.saturating_sub(WINDOW_BYTES) - offset) as usize..(end - offset) as usize]);
        while 1 << self.rungs.len() <= len {
            self.rungs.push(hash(1 << self.rungs.len()) as u32);
        }
        (self.len, self.tail) = (len, hash(len));
    }

    /// Whether the two could describe the same content, as far as the shorter goes.
    pub fn agrees_with(&self, other: &Self) -> bool {
        self.rungs.iter().zip(&other.rungs).rev().all(|(ours, theirs)| ours == theirs)
            && (self.len != other.len || self.is_empty() || self.tail == other.tail)
    }

    /// Whether the last bytes seen are still in their place. This is the check made with every read.
    pub fn ends_in(&self, content: &mut impl Bytes) -> io::Result<bool> {
        Ok(self.is_empty() || window_hash(content, self.len)? == Some(self.tail))
    }

    pub fn is_continued_by(&self, content: &mut impl Bytes) -> io::Result<bool> {
        Ok(self.agrees_with(&Self::of_head(content)?) && self.ends_in(content)?)
    }

    pub fn likeness(&self, content: &mut impl Bytes) -> io::Result<Likeness> {
        if !self.agrees_with(&Self::of_head(content)?) {
            return Ok(Likeness::Different);
        }
        Ok(match window_hash(content, self.len)? {
            Some(tail) if tail == self.tail => Likeness::Continues,
            Some(_) => Likeness::Different,
            None => match Self::of(content)? {
                theirs if theirs.len < self.len && self.agrees_with(&theirs) => Likeness::Shorter(theirs),
                // It may have grown since the first look.
                theirs if theirs.len >= self.len && self.ends_in(content)? => Likeness::Continues,
                _ => Likeness::Different,
            },
        })
    }
}

/// None if the content ends before `end`.
fn window_hash(content: &mut impl Bytes, end: u64) -> io::Result<Option<u64>> {
    let start = end.saturating_sub(WINDOW_BYTES);
    let window = &mut [0; WINDOW_BYTES as usize][..(end - start) as usize];
    Ok((content.read_at(start, window)? == window.len()).then(|| xxh3_64(window)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::source::file::content::Content;

    fn content(bytes: &[u8]) -> Content {
        Content::new(Box::new(bytes.to_vec()), false)
    }

    fn noise(seed: u64, len: usize) -> Vec<u8> {
        let mut random = fastrand::Rng::with_seed(seed);
        (0..len).map(|_| random.u8(..)).collect()
    }

    #[test]
    fn a_fingerprint_does_not_depend_on_how_the_bytes_arrived() {
        for seed in 0..50 {
            let mut random = fastrand::Rng::with_seed(seed);
            let bytes = noise(seed, random.usize(1..40_000));
            let mut grown = Fingerprint::default();
            while (grown.len() as usize) < bytes.len() {
                let start = grown.len().saturating_sub(WINDOW_BYTES) as usize;
                let end = bytes.len().min(grown.len() as usize + random.usize(1..5000));
                grown.extend(start as u64, &bytes[start..end]);
            }
            assert_eq!(grown, Fingerprint::of(&mut content(&bytes)).unwrap(), "seed {seed}");
        }
    }

    #[test]
    fn a_shared_start_is_not_enough() {
        let ours = noise(1, 20_000);
        let seen = Fingerprint::of(&mut content(&ours[..15_000])).unwrap();
        let likeness = |bytes: &[u8]| seen.likeness(&mut content(bytes)).unwrap();
        assert_eq!(likeness(&ours), Likeness::Continues);
        assert!(matches!(likeness(&ours[..9000]), Likeness::Shorter(theirs) if theirs.len() == 9000));
        assert_eq!(likeness(&[&ours[..10_000], &noise(2, 10_000)].concat()), Likeness::Different);
        assert_eq!(likeness(&[&ours[..5000], &noise(2, 4000)].concat()), Likeness::Different);
    }
}
