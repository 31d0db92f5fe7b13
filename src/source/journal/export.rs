//! Reads the journal's export format, which `journalctl --output=export` writes.
//!
//! A field is `NAME=text\n`, or `NAME\n`, a 64-bit little-endian length, that many bytes and `\n`.
//! An empty line ends the entry.

use std::io::{self, BufRead, Read};
use std::ops::Range;

/// A buffer that a huge entry has stretched beyond this is given back.
const KEPT_BYTES: usize = 1 << 20;

/// The fields of one entry, in a buffer that serves for every entry.
#[derive(Debug, Default)]
pub struct Entry {
    data: Vec<u8>,
    fields: Vec<(Range<usize>, Range<usize>)>,
    /// Whether the size limit cut a value short.
    pub truncated: bool,
}

impl Entry {
    pub fn fields(&self) -> impl Iterator<Item = (&[u8], &[u8])> + Clone {
        self.fields.iter().map(|(name, value)| (&self.data[name.clone()], &self.data[value.clone()]))
    }

    pub fn get(&self, name: &str) -> Option<&[u8]> {
        self.fields().find(|field| field.0 == name.as_bytes()).map(|field| field.1)
    }

    pub fn cursor(&self) -> &str {
        self.get("__CURSOR").and_then(|cursor| str::from_utf8(cursor).ok()).unwrap_or_default()
    }

    /// Reads the next entry, keeping about `max_bytes` of it. False at the end of the input; an entry that the
    /// end cuts is left out, since the next run of journalctl brings it whole.
    pub fn read(&mut self, input: &mut impl BufRead, max_bytes: usize) -> io::Result<bool> {
        self.data.clear();
        self.data.shrink_to(KEPT_BYTES);
        self.fields.clear();
        self.truncated = false;
        loop {
            match self.read_field(input, max_bytes) {
                Ok(true) => {}
                Ok(false) if self.fields.is_empty() => {}
                Ok(false) => return Ok(true),
                Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return Ok(false),
                Err(error) => return Err(error),
            }
        }
    }

    /// False at the end of the entry.
    fn read_field(&mut self, input: &mut impl BufRead, max_bytes: usize) -> io::Result<bool> {
        // journalctl leaves out the empty line after an entry that it found damaged halfway.
        if !self.fields.is_empty() && input.fill_buf()?.starts_with(b"__CURSOR=") {
            return Ok(false);
        }
        let start = self.data.len();
        // Short fields, which say where the entry came from, survive a huge one before them.
        let room = max_bytes.saturating_sub(start).max(SHORT_FIELD_BYTES) as u64;
        self.read_line(input, room)?;
        let line_end = self.data.len();
        if line_end == start {
            return Ok(false);
        }
        let field = match memchr::memchr(b'=', &self.data[start..]) {
            Some(at) => (start..start + at, start + at + 1..line_end),
            None => {
                self.read_sized(input, room)?;
                (start..line_end, line_end..self.data.len())
            }
        };
        self.fields.push(field);
        Ok(true)
    }

    fn read_line(&mut self, input: &mut impl BufRead, room: u64) -> io::Result<()> {
        let read = input.take(room).read_until(b'\n', &mut self.data)?;
        if read > 0 && self.data.pop_if(|last| *last == b'\n').is_some() {
            return Ok(());
        }
        match input.skip_until(b'\n')? {
            0 => return Err(io::ErrorKind::UnexpectedEof.into()),
            skipped => self.truncated |= skipped > 1,
        }
        Ok(())
    }

    fn read_sized(&mut self, input: &mut impl BufRead, room: u64) -> io::Result<()> {
        let mut len = [0; 8];
        input.read_exact(&mut len)?;
        let len = u64::from_le_bytes(len);
        input.take(len.min(room)).read_to_end(&mut self.data)?;
        if len > room {
            self.truncated = true;
            io::copy(&mut input.take(len - room), &mut io::sink())?;
        }
        input.read_exact(&mut [0])
    }
}

/// The journal allows 1,024 fields in an entry, which bounds what these add to the limit.
const SHORT_FIELD_BYTES: usize = 1024;

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    /// An entry with every value in the sized form.
    pub fn entry(fields: &[(&str, &[u8])]) -> Entry {
        let mut export: Vec<u8> = fields.iter().flat_map(|(name, value)| sized(name, value)).collect();
        export.push(b'\n');
        read_all(&export, usize::MAX).remove(0)
    }

    fn sized(name: &str, value: &[u8]) -> Vec<u8> {
        [name.as_bytes(), b"\n", &(value.len() as u64).to_le_bytes(), value, b"\n"].concat()
    }

    fn read_all(mut export: &[u8], max_bytes: usize) -> Vec<Entry> {
        std::iter::from_fn(|| {
            let mut entry = Entry::default();
            entry.read(&mut export, max_bytes).unwrap().then_some(entry)
        })
        .collect()
    }

    #[test]
    fn an_entry_counts_only_once_it_is_complete() {
        let export = [b"__CURSOR=a\nA=b=c\nEMPTY=\n", &sized("MESSAGE", b"x\n\n\xff=\r")[..], b"\n"].concat();
        for cut in 0..export.len() {
            assert!(read_all(&export[..cut], 100).is_empty(), "cut at {cut}");
        }
        let entry = read_all(&export, 100).remove(0);
        assert_eq!((entry.cursor(), entry.get("A"), entry.get("EMPTY")), ("a", Some(&b"b=c"[..]), Some(&b""[..])));
        assert_eq!(entry.get("MESSAGE").unwrap(), b"x\n\n\xff=\r");
    }

    #[test]
    fn a_damaged_entry_does_not_swallow_the_next() {
        let entries = read_all(b"__CURSOR=a\nA=1\n__CURSOR=b\nB=2\n\n", 100);
        assert_eq!(entries.iter().map(Entry::cursor).collect::<Vec<_>>(), ["a", "b"]);
    }

    #[test]
    fn a_huge_value_is_cut_and_the_fields_after_it_stay() {
        let huge = "x".repeat(10_000);
        for field in [format!("HUGE={huge}\n").into_bytes(), sized("HUGE", huge.as_bytes())] {
            let entries = read_all(&[&field[..], b"UNIT=u\n\nA=1\n\n"].concat(), 2000);
            assert!((1990..=2000).contains(&entries[0].get("HUGE").unwrap().len()));
            assert_eq!(entries[0].get("UNIT").unwrap(), b"u");
            assert_eq!([entries[0].truncated, entries[1].truncated], [true, false]);
        }
    }
}
