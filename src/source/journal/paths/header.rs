//! What the header of a journal file says of its entries. The layout is systemd's stable "Journal File Format".

use std::fs::File;
use std::io;
use std::path::Path;

use crate::source::file::disk::{Handle, Stat};
use crate::source::file::linux::open_regular;

const SIGNATURE: &[u8] = b"LPKSHHRH";
const BYTES: usize = 192;
const ARCHIVED: u8 = 2;

pub type Id = [u8; 16];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Header {
    /// It stays through renames and copies.
    pub id: Id,
    /// Names the numbering, which the next file takes over at a rotation.
    pub series: Id,
    pub entries: u64,
    /// Sequence numbers: the one before its first entry, and that of its last.
    pub before: u64,
    pub last: u64,
    pub first_time: u64,
    /// Nothing more will be written to it.
    pub is_closed: bool,
    /// Its writer has set it aside as damaged, and part of it is missing.
    pub is_wrecked: bool,
    pub stat: Stat,
}

/// None if the file is gone, or has no header yet.
pub fn open(path: &Path) -> io::Result<Option<(File, Header)>> {
    let file = match open_regular(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        opened => opened?,
    };
    let (mut bytes, stat) = ([0; BYTES], file.stat()?);
    file.read_at(0, &mut bytes)?;
    let is_set_aside = path.as_os_str().as_encoded_bytes().ends_with(b"~");
    if !bytes.starts_with(SIGNATURE) {
        let not_a_journal = io::Error::new(io::ErrorKind::InvalidData, "it is not a journal file");
        return if is_set_aside || bytes == [0; BYTES] { Ok(None) } else { Err(not_a_journal) };
    }
    let id = |at: usize| std::array::from_fn(|index| bytes[at + index]);
    let number = |at: usize| u64::from_le_bytes(std::array::from_fn(|index| bytes[at + index]));
    let (header_size, arena_size, last, first) = (number(88), number(96), number(160), number(168));
    let header = Header {
        id: id(24),
        series: id(72),
        entries: number(152),
        before: first.checked_sub(1).unwrap_or(last),
        last,
        first_time: number(184),
        is_closed: bytes[16] == ARCHIVED || is_set_aside,
        is_wrecked: is_set_aside && header_size.saturating_add(arena_size) > stat.size,
        stat,
    };
    Ok(Some((file, header)))
}
