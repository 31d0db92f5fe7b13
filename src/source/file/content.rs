//! What a file says, whether it is stored plain or compressed. Offsets count the plain bytes.

use std::io;

use async_compression::codecs::{BzDecoder, DecodeV2, ZstdDecoder};
use async_compression::core::util::{PartialBuffer, WriteBuffer};
use flate2::{Decompress, FlushDecompress, Status};

use super::disk::Handle;
use super::identity::{Bytes, HEAD_BYTES};

/// A way of storing that can be decoded.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Packing {
    Gzip,
    Zstd,
    Bzip2,
}

impl Packing {
    /// That of a file that starts with `head`.
    pub fn of(head: &[u8]) -> Option<Self> {
        match head {
            [0x1f] | [0x1f, 0x8b, ..] => Some(Self::Gzip),
            [0x28, 0xb5, 0x2f, 0xfd, ..] => Some(Self::Zstd),
            [b'B', b'Z', b'h', _, b'1', b'A', b'Y', b'&', ..] | [b'B', b'Z', b'h', _, 0x17, b'r', b'E', b'8', ..] => {
                Some(Self::Bzip2)
            }
            _ => None,
        }
    }
}

pub struct Content {
    handle: Box<dyn Handle>,
    compressed: bool,
    /// Made at the first read.
    inflater: Option<Box<Inflater>>,
}

impl Content {
    pub fn new(handle: Box<dyn Handle>, compressed: bool) -> Self {
        Self { handle, compressed, inflater: None }
    }

    pub fn handle(&self) -> &dyn Handle {
        &*self.handle
    }

    pub fn is_compressed(&self) -> bool {
        self.compressed
    }

    /// Known once something has been read.
    pub fn packing(&self) -> Option<Packing> {
        self.inflater.as_ref()?.packing
    }

    /// Why a read of compressed data that came up short did not reach the proper end.
    pub fn flaw(&self) -> Option<&'static str> {
        match self.inflater.as_ref()?.place {
            Place::BetweenMembers => None,
            Place::InMember => Some("the compressed data is cut short"),
            Place::Damaged => Some("the compressed data is damaged"),
        }
    }

    /// How much of a compressed file has been decoded.
    pub fn stored_bytes_read(&self) -> u64 {
        self.inflater.as_ref().map_or(0, |inflater| inflater.input_offset)
    }

    /// Forgets what was decoded, because the file may have been rewritten.
    pub fn forget(&mut self) {
        self.inflater = None;
    }
}

impl Bytes for Content {
    fn read_at(&mut self, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
        if !self.compressed {
            return self.handle.read_at(offset, buffer);
        }
        self.inflater.take_if(|inflater| offset < inflater.output_offset);
        self.inflater.get_or_insert_default().read_at(&*self.handle, offset, buffer)
    }

    fn length(&mut self) -> io::Result<u64> {
        if !self.compressed {
            return Ok(self.handle.stat()?.size);
        }
        let inflater = self.inflater.get_or_insert_default();
        while inflater.decode_more(&*self.handle)? {}
        Ok(inflater.output_end())
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Place {
    BetweenMembers,
    InMember,
    Damaged,
}

/// A decoder that goes on when the file grows, and lets a reader step back a little.
struct Inflater {
    /// Known once the first bytes are read.
    packing: Option<Packing>,
    decoder: Option<Decoder>,
    place: Place,
    input: Vec<u8>,
    input_offset: u64,
    output: Vec<u8>,
    output_offset: u64,
}

impl Default for Inflater {
    fn default() -> Self {
        Self {
            packing: None,
            decoder: None,
            place: Place::BetweenMembers,
            input: vec![0; 32 << 10],
            input_offset: 0,
            output: Vec::with_capacity(256 << 10),
            output_offset: 0,
        }
    }
}

impl Inflater {
    fn output_end(&self) -> u64 {
        self.output_offset + self.output.len() as u64
    }

    fn read_at(&mut self, file: &dyn Handle, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
        let mut filled = 0;
        while filled < buffer.len() {
            let wanted = offset + filled as u64;
            if wanted < self.output_end() {
                let mut ready = &self.output[(wanted - self.output_offset) as usize..];
                filled += io::Read::read(&mut ready, &mut buffer[filled..])?;
            } else if !self.decode_more(file)? {
                break;
            }
        }
        Ok(filled)
    }

    /// False when the file has no more to give for now.
    fn decode_more(&mut self, file: &dyn Handle) -> io::Result<bool> {
        if self.place == Place::Damaged {
            return Ok(false);
        }
        let stale = self.output.len().saturating_sub(HEAD_BYTES as usize);
        self.output.drain(..stale);
        self.output_offset += stale as u64;

        let count = file.read_at(self.input_offset, &mut self.input)?;
        let input = &self.input[..count];
        if self.place == Place::BetweenMembers {
            if input.iter().all(|&byte| byte == 0) {
                // Tape-minded tools pad the end with zeros.
                self.input_offset += count as u64;
                return Ok(count > 0);
            }
            self.packing = self.packing.or(Packing::of(input));
            (self.decoder, self.place) = (self.packing.map(Decoder::new), Place::InMember);
        }
        let kept = self.output.len();
        let step = self.decoder.as_mut().map(|decoder| decoder.decode(input, &mut self.output));
        let (taken, place) = step.unwrap_or((0, Place::Damaged));
        (self.input_offset, self.place) = (self.input_offset + taken, place);
        Ok(taken > 0 || self.output.len() > kept)
    }
}

/// For one member, or frame.
enum Decoder {
    /// Unlike the general one, it gives what precedes damage.
    Gzip(Decompress),
    Other(Box<dyn DecodeV2 + Send>),
}

impl Decoder {
    fn new(packing: Packing) -> Self {
        match packing {
            Packing::Gzip => Self::Gzip(Decompress::new_gzip(15)),
            Packing::Zstd => Self::Other(Box::new(ZstdDecoder::new())),
            Packing::Bzip2 => Self::Other(Box::new(BzDecoder::new())),
        }
    }

    /// Adds to `output` within its capacity. Returns how much input was taken, and where that leads.
    fn decode(&mut self, input: &[u8], output: &mut Vec<u8>) -> (u64, Place) {
        let (taken, has_ended) = match self {
            Self::Gzip(decoder) => {
                let (before, status) =
                    (decoder.total_in(), decoder.decompress_vec(input, output, FlushDecompress::None));
                (decoder.total_in() - before, status.ok().map(|status| status == Status::StreamEnd))
            }
            Self::Other(decoder) => {
                let kept = output.len();
                output.resize(output.capacity(), 0);
                let (mut input, mut room) =
                    (PartialBuffer::new(input), WriteBuffer::new_initialized(&mut output[kept..]));
                let has_ended = decoder.decode(&mut input, &mut room).ok();
                let written = room.written_len();
                output.truncate(kept + written);
                (input.written_len() as u64, has_ended)
            }
        };
        (taken, has_ended.map_or(Place::Damaged, |ended| if ended { Place::BetweenMembers } else { Place::InMember }))
    }
}

/// The name of a format that starts like `head` and holds no lines that could be read.
pub fn unreadable_format(head: &[u8]) -> Option<&'static str> {
    match head {
        [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => Some("xz"),
        [0x04, 0x22, 0x4d, 0x18, ..] => Some("lz4"),
        [b'P', b'K', 3, 4, ..] => Some("zip"),
        [b'P', b'A', b'R', b'1', 0x15, ..] => Some("Parquet"),
        _ => None,
    }
}

#[cfg(test)]
pub mod tests {
    use std::io::Write;

    use super::*;

    pub fn gzip(plain: &[u8]) -> Vec<u8> {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        encoder.write_all(plain).unwrap();
        encoder.finish().unwrap()
    }

    fn numbers() -> Vec<u8> {
        (0..100_000).flat_map(|number| format!("{number}\n").into_bytes()).collect()
    }

    pub fn zstd(plain: &[u8]) -> Vec<u8> {
        ::zstd::encode_all(plain, 1).unwrap()
    }

    pub fn bzip2(plain: &[u8]) -> Vec<u8> {
        let (mut encoder, mut stored) = (async_compression::tokio::bufread::BzEncoder::new(plain), Vec::new());
        crate::stop::runtime().block_on(tokio::io::copy(&mut encoder, &mut stored)).unwrap();
        stored
    }

    #[test]
    fn compressed_data_reads_like_the_plain_bytes_at_any_offset() {
        let plain = numbers();
        for pack in [gzip, zstd, bzip2] {
            let stored = [pack(b""), pack(&plain[..1000]), pack(b""), pack(&plain[1000..]), vec![0; 9]].concat();
            let mut content = Content::new(Box::new(stored), true);
            for offset in [0, 990, 500_000, 499_000, 3, plain.len() - 10] {
                let mut buffer = [0; 50];
                let count = content.read_at(offset as u64, &mut buffer).unwrap();
                assert_eq!(&buffer[..count], &plain[offset..plain.len().min(offset + 50)]);
            }
            assert_eq!(content.length().unwrap(), plain.len() as u64);
            assert_eq!(content.flaw(), None);
        }
    }

    #[test]
    fn short_and_damaged_gzip_are_told_apart() {
        let stored = gzip(&numbers());
        let mut short = Content::new(Box::new(stored[..stored.len() / 2].to_vec()), true);
        assert!(short.length().unwrap() > 0);
        assert_eq!(short.flaw(), Some("the compressed data is cut short"));

        let mut damaged = Content::new(Box::new([&stored[..], b"not gzip"].concat()), true);
        assert_eq!(damaged.length().unwrap(), numbers().len() as u64);
        assert_eq!(damaged.flaw(), Some("the compressed data is damaged"));
    }
}
