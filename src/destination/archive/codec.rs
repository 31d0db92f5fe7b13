//! Compression in blocks that threads make on their own, and that join into one file for the usual tools.

use std::io::{self, Write};

use anyhow::{Result, bail, ensure};
use async_compression::Level;
use async_compression::tokio::write::{BzEncoder, GzipEncoder};
use futures::executor::block_on;
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::io::AsyncWriteExt;

use super::lzop;

/// Magic, deflate, no flags, no time, Unix.
const GZIP_HEADER: [u8; 10] = [0x1f, 0x8b, 8, 0, 0, 0, 0, 0, 0, 3];
/// An empty deflate block that is marked as the last.
const DEFLATE_END: [u8; 2] = [3, 0];

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Compression {
    None,
    #[default]
    Gzip,
    Zstd,
    /// The framing format, as in `.sz` files.
    Snappy,
    Lzop,
    Bzip2,
}

#[derive(Debug, Clone, Copy)]
pub struct Codec {
    compression: Compression,
    level: i32,
}

/// What gzip's trailer says of the text: its CRC and its length.
#[derive(Debug, Clone, Default)]
pub struct Digest {
    crc: crc32fast::Hasher,
    bytes: u64,
}

impl Digest {
    /// Extends this digest by that of the text that follows.
    pub fn append(&mut self, next: &Self) {
        self.crc.combine(&next.crc);
        self.bytes += next.bytes;
    }
}

impl Codec {
    pub fn new(compression: Compression, level: Option<u8>) -> Result<Self> {
        let (default, highest) = match (compression, level) {
            (Compression::Gzip, _) => (3, 9),
            (Compression::Zstd, _) => (3, 19),
            (Compression::Bzip2, _) => (9, 9),
            (_, None) => (1, 1),
            (_, Some(_)) => bail!("`compression_level` applies only to gzip, zstd and bzip2"),
        };
        let level = level.unwrap_or(default);
        ensure!((1..=highest).contains(&level), "`compression_level` must be from 1 to {highest} for this compression");
        Ok(Self { compression, level: level.into() })
    }

    pub fn is_none(self) -> bool {
        self.compression == Compression::None
    }

    pub fn extension(self) -> &'static str {
        match self.compression {
            Compression::None => "",
            Compression::Gzip => ".gz",
            Compression::Zstd => ".zst",
            Compression::Snappy => ".sz",
            Compression::Lzop => ".lzo",
            Compression::Bzip2 => ".bz2",
        }
    }

    pub fn header(self) -> Vec<u8> {
        match self.compression {
            Compression::Gzip => GZIP_HEADER.to_vec(),
            Compression::Lzop => lzop::header(),
            _ => Vec::new(),
        }
    }

    /// Replaces `block` with the compressed form of `text`. The encoders write to memory, so no future ever waits.
    pub fn compress(self, text: &[u8], block: &mut Vec<u8>) -> io::Result<Digest> {
        let level = Level::Precise(self.level);
        let mut digest = Digest::default();
        block.clear();
        match self.compression {
            Compression::None => block.extend_from_slice(text),
            Compression::Gzip => {
                // Some readers stop silently after a file's first gzip member. So, as pigz does, each block is
                // flushed to a byte boundary and left open, and the file gets one header and one trailer.
                let mut encoder = GzipEncoder::with_quality(&mut *block, level);
                block_on(async { encoder.write_all(text).await.and(encoder.flush().await) })?;
                block.drain(..GZIP_HEADER.len());
                digest.crc.update(text);
                digest.bytes = text.len() as u64;
            }
            Compression::Zstd => {
                // Told the size, zstd fits its tables to it. For a stream it clears 80 MB a block at level 19.
                let mut compressor = zstd::bulk::Compressor::new(self.level)?;
                compressor.include_checksum(true)?;
                block.reserve(zstd::zstd_safe::compress_bound(text.len()));
                compressor.compress_to_buffer(text, block)?;
            }
            Compression::Bzip2 => {
                let mut encoder = BzEncoder::with_quality(block, level);
                block_on(async { encoder.write_all(text).await.and(encoder.shutdown().await) })?;
            }
            Compression::Snappy => {
                let mut encoder = snap::write::FrameEncoder::new(block);
                encoder.write_all(text).and_then(|()| encoder.flush())?;
            }
            Compression::Lzop => lzop::compress(text, block),
        }
        Ok(digest)
    }

    /// `digest` covers all the blocks of the file.
    pub fn trailer(self, digest: Digest) -> Vec<u8> {
        match self.compression {
            Compression::Gzip => {
                // The format keeps the length modulo 2^32.
                [&DEFLATE_END[..], &digest.crc.finalize().to_le_bytes(), &(digest.bytes as u32).to_le_bytes()].concat()
            }
            Compression::Lzop => lzop::END.to_vec(),
            _ => Vec::new(),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use super::*;

    #[test]
    fn gzip_blocks_join_into_a_single_member() {
        let codec = Codec::new(Compression::Gzip, None).unwrap();
        let mut rng = fastrand::Rng::with_seed(7);
        let noise: Vec<u8> = std::iter::repeat_with(|| rng.u8(..)).take(300_000).collect();
        let texts = [b"x".to_vec(), noise, b"a line\n".repeat(50_000)];
        let (mut file, mut total, mut block) = (codec.header(), Digest::default(), Vec::new());
        for text in &texts {
            total.append(&codec.compress(text, &mut block).unwrap());
            file.extend_from_slice(&block);
        }
        file.extend(codec.trailer(total));

        let mut first_member = Vec::new();
        flate2::read::GzDecoder::new(&file[..]).read_to_end(&mut first_member).unwrap();
        assert!(first_member == texts.concat());
    }

    #[test]
    fn a_level_must_suit_its_codec() {
        assert!(Codec::new(Compression::Zstd, Some(19)).is_ok());
        for (compression, level) in [(Compression::Gzip, 10), (Compression::Zstd, 0), (Compression::Snappy, 1)] {
            assert!(Codec::new(compression, Some(level)).is_err());
        }
    }

    #[test]
    fn zstd_is_told_the_size_of_a_block() {
        let mut block = Vec::new();
        Codec::new(Compression::Zstd, Some(19)).unwrap().compress(b"a line", &mut block).unwrap();
        assert_eq!(zstd::zstd_safe::get_frame_content_size(&block).ok(), Some(Some(6)));
    }
}
