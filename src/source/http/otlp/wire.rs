//! The protobuf wire format, read in place.
//!
//! Generated message types would allocate for every record, take a hundred times the size of a body of empty
//! records, and refuse a whole request for one string that isn't UTF-8.

use anyhow::{Context, Result, bail};

pub const VARINT: u8 = 0;
pub const FIXED64: u8 = 1;
pub const DELIMITED: u8 = 2;
pub const FIXED32: u8 = 5;

/// A field's value. Integers of every width are `Number`, and so are the bits of a double.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Wire<'a> {
    Number(u64),
    Bytes(&'a [u8]),
}

/// The fields of one message as (tag, value). Callers stop at the first error.
pub fn fields(mut message: &[u8]) -> impl Iterator<Item = Result<(u64, Wire<'_>)>> {
    std::iter::from_fn(move || (!message.is_empty()).then(|| field(&mut message)))
}

/// Calls `visit` with each string or message that has this tag.
pub fn each<'a>(message: &'a [u8], tag: u64, mut visit: impl FnMut(&'a [u8]) -> Result<()>) -> Result<()> {
    fields(message).try_for_each(|field| match field? {
        (found, Wire::Bytes(bytes)) if found == tag => visit(bytes),
        _ => Ok(()),
    })
}

/// The string or message with this tag; empty if there is none.
pub fn last(message: &[u8], tag: u64) -> Result<&[u8]> {
    let mut found = &message[..0];
    each(message, tag, |bytes| {
        found = bytes;
        Ok(())
    })?;
    Ok(found)
}

fn field<'a>(data: &mut &'a [u8]) -> Result<(u64, Wire<'a>)> {
    let key = varint(data)?;
    let little_endian = |bytes: &[u8]| Wire::Number(bytes.iter().rev().fold(0, |sum, &b| sum << 8 | u64::from(b)));
    let value = match key as u8 & 7 {
        _ if key >> 3 == 0 => bail!("a field has the number 0"),
        VARINT => Wire::Number(varint(data)?),
        FIXED64 => little_endian(take(data, 8)?),
        FIXED32 => little_endian(take(data, 4)?),
        DELIMITED => {
            let len = varint(data)?;
            Wire::Bytes(take(data, len)?)
        }
        other => bail!("unknown wire type {other}"),
    };
    Ok((key >> 3, value))
}

fn take<'a>(data: &mut &'a [u8], len: u64) -> Result<&'a [u8]> {
    usize::try_from(len).ok().and_then(|len| data.split_off(..len)).context("a field runs past the end of its message")
}

fn varint(data: &mut &[u8]) -> Result<u64> {
    let mut value = 0;
    for shift in (0..64).step_by(7) {
        let byte = take(data, 1)?[0];
        value |= u64::from(byte & 0x7F) << shift;
        if byte < 0x80 {
            return Ok(value);
        }
    }
    bail!("an integer is longer than ten bytes")
}

pub fn put_varint(out: &mut Vec<u8>, mut value: u64) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

pub fn put_bytes(out: &mut Vec<u8>, tag: u8, bytes: &[u8]) {
    out.push(tag << 3 | DELIMITED);
    put_varint(out, bytes.len() as u64);
    out.extend_from_slice(bytes);
}

/// The room for a length that is filled in afterwards.
const PADDED_LENGTH: [u8; 5] = [0x80, 0x80, 0x80, 0x80, 0];

/// Starts a message or string of unknown length, and gives the start of its content for [`close`].
pub fn open(out: &mut Vec<u8>, tag: u8) -> usize {
    out.push(tag << 3 | DELIMITED);
    out.extend(PADDED_LENGTH);
    out.len()
}

pub fn close(out: &mut Vec<u8>, start: usize) {
    let (len, length_at) = (out.len() - start, start - PADDED_LENGTH.len());
    // With their padding, short messages would take more room than they did as JSON.
    if len < 0x80 {
        out[length_at] = len as u8;
        out.copy_within(start.., length_at + 1);
        return out.truncate(length_at + 1 + len);
    }
    for (index, byte) in out[length_at..start].iter_mut().enumerate() {
        *byte |= (len >> (7 * index)) as u8 & 0x7F;
    }
}
