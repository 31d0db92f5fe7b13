//! Escaping and unescaping JSON strings.

/// Appends `text` as a JSON string, quotes included.
#[inline]
pub fn write_string(text: &str, out: &mut Vec<u8>) {
    out.reserve(text.len() + 2);
    out.push(b'"');
    escape(text, |piece| match piece.as_bytes() {
        &[first, second] => out.extend_from_slice(&[first, second]),
        bytes => out.extend_from_slice(bytes),
    });
    out.push(b'"');
}

/// [`write_string`] for bytes. What is not UTF-8 is written as U+FFFD, and gives the text for `_error`.
pub fn write_lossy(bytes: &[u8], out: &mut Vec<u8>) -> Result<(), &'static str> {
    let Ok(text) = simdutf8::basic::from_utf8(bytes) else {
        write_string(&String::from_utf8_lossy(bytes), out);
        return Err(crate::record::decode::NOT_UTF8);
    };
    write_string(text, out);
    Ok(())
}

/// Emits the inside of the JSON string for `text`, in pieces.
#[inline]
pub fn escape(text: &str, mut emit: impl FnMut(&str)) {
    const CONTROLS: &str = concat!(
        r"\u0000\u0001\u0002\u0003\u0004\u0005\u0006\u0007\u0008\u0009\u000a\u000b\u000c\u000d\u000e\u000f",
        r"\u0010\u0011\u0012\u0013\u0014\u0015\u0016\u0017\u0018\u0019\u001a\u001b\u001c\u001d\u001e\u001f",
    );
    let mut done = 0;
    loop {
        let at = next_special(text.as_bytes(), done);
        emit(&text[done..at]);
        match text.as_bytes().get(at) {
            None => return,
            Some(b'"') => emit("\\\""),
            Some(b'\\') => emit("\\\\"),
            Some(b'\n') => emit("\\n"),
            Some(b'\r') => emit("\\r"),
            Some(b'\t') => emit("\\t"),
            Some(&control) => emit(&CONTROLS[usize::from(control) * 6..][..6]),
        }
        done = at + 1;
    }
}

/// Emits the text for the inside of a JSON string, in pieces. A lone surrogate gives U+FFFD, and an escape that JSON
/// doesn't have stays as it is.
pub fn unescape(escaped: &str, mut emit: impl FnMut(&str)) {
    let bytes = escaped.as_bytes();
    let (mut done, mut from) = (0, 0);
    loop {
        let at = next_special(bytes, from);
        if at == bytes.len() {
            return emit(&escaped[done..]);
        }
        from = at + 1;
        if let Some((character, len)) = escape_at(&bytes[at..]) {
            if at > done {
                emit(&escaped[done..at]);
            }
            emit(character.encode_utf8(&mut [0; 4]));
            (done, from) = (at + len, at + len);
        }
    }
}

/// Appends what [`unescape`] gives. Bytes that are not UTF-8 stay as they are.
pub(crate) fn unescape_bytes(escaped: &[u8], out: &mut Vec<u8>) {
    for chunk in escaped.utf8_chunks() {
        unescape(chunk.valid(), |piece| out.extend_from_slice(piece.as_bytes()));
        out.extend_from_slice(chunk.invalid());
    }
}

/// The offset of the first `quote` in `text` that no backslash escapes.
#[inline]
pub(crate) fn closing_quote(text: &str, quote: u8) -> Option<usize> {
    let bytes = text.as_bytes();
    let mut at = 0;
    while at < bytes.len() {
        at = if quote == b'"' { next_special(bytes, at) } else { at + memchr::memchr2(quote, b'\\', &bytes[at..])? };
        match *bytes.get(at)? {
            b'\\' => at += 2,
            byte if byte == quote => return Some(at),
            _ => at += 1,
        }
    }
    None
}

/// The character and length of the escape that starts `bytes`.
#[inline]
pub(super) fn escape_at(bytes: &[u8]) -> Option<(char, usize)> {
    let [b'\\', letter, ..] = *bytes else { return None };
    let character = match letter {
        b'"' | b'\\' | b'/' => char::from(letter),
        b'n' => '\n',
        b'r' => '\r',
        b't' => '\t',
        b'b' => '\u{8}',
        b'f' => '\u{c}',
        _ => {
            let (code, len) = match code_unit(bytes)? {
                high @ 0xd800..0xdc00 => match code_unit(&bytes[6..]) {
                    Some(low @ 0xdc00..0xe000) => (0x10000 + ((high - 0xd800) << 10) + (low - 0xdc00), 12),
                    _ => (high, 6),
                },
                unit => (unit, 6),
            };
            return Some((char::from_u32(code).unwrap_or(char::REPLACEMENT_CHARACTER), len));
        }
    };
    Some((character, 2))
}

#[inline]
fn code_unit(bytes: &[u8]) -> Option<u32> {
    let digits = bytes.strip_prefix(b"\\u")?.first_chunk::<4>()?;
    digits.iter().try_fold(0, |unit, &digit| Some(unit << 4 | char::from(digit).to_digit(16)?))
}

/// The offset of the first quote, backslash or control character at or after `from`, or else the length.
#[inline(always)]
pub(super) fn next_special(bytes: &[u8], from: usize) -> usize {
    let mut at = from;
    while let Some(chunk) = bytes[at..].first_chunk::<16>() {
        let found = specials(chunk);
        if found != 0 {
            return at + found.trailing_zeros() as usize;
        }
        at += 16;
    }
    let left = bytes.len() - at;
    if let Some(last) = bytes.last_chunk::<16>() {
        return at + ((specials(last) | 1 << 16) >> (16 - left)).trailing_zeros() as usize;
    }
    at + bytes[at..].iter().position(|&byte| is_special(byte)).unwrap_or(left)
}

#[inline(always)]
fn is_special(byte: u8) -> bool {
    byte < 0x20 || byte == b'"' || byte == b'\\'
}

/// One bit for each special byte.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn specials(chunk: &[u8; 16]) -> u32 {
    use std::arch::x86_64::*;
    // SAFETY: SSE2 is part of x86-64, and the unaligned load reads exactly the 16 bytes of `chunk`.
    unsafe {
        let bytes = _mm_loadu_si128(chunk.as_ptr().cast());
        let quotes = _mm_cmpeq_epi8(bytes, _mm_set1_epi8(b'"' as i8));
        let backslashes = _mm_cmpeq_epi8(bytes, _mm_set1_epi8(b'\\' as i8));
        let controls = _mm_cmpeq_epi8(_mm_min_epu8(bytes, _mm_set1_epi8(0x1f)), bytes);
        _mm_movemask_epi8(_mm_or_si128(_mm_or_si128(quotes, backslashes), controls)) as u32
    }
}

#[cfg(not(target_arch = "x86_64"))]
#[inline(always)]
fn specials(chunk: &[u8; 16]) -> u32 {
    // The first test has no order among the bytes, so it compiles to vector instructions.
    if !chunk.iter().fold(false, |any, &byte| any | is_special(byte)) {
        return 0;
    }
    chunk.iter().enumerate().fold(0, |found, (at, &byte)| found | u32::from(is_special(byte)) << at)
}
