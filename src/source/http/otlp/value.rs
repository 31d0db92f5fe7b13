//! Writes OTLP's attributes and `AnyValue`s as plain JSON.

use anyhow::{Result, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::wire::{self, Wire};
use super::{MAX_NESTING, TOO_DEEP_JSON};
use crate::record::json::{escape, write_lossy};
use crate::source::http::records::TooLarge;

pub struct Writer<'a> {
    out: &'a mut Vec<u8>,
    start: usize,
    max_bytes: usize,
    /// Something was left out for lack of room, so what is written is of no use.
    is_over: bool,
    /// What could not be written as it came.
    pub flaw: Option<&'static str>,
}

impl<'a> Writer<'a> {
    /// Lets `write` append up to `max_bytes`, and gives the flaw in what it wrote.
    pub fn run(
        out: &'a mut Vec<u8>,
        max_bytes: usize,
        write: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<Option<&'static str>> {
        let mut writer = Self { start: out.len(), out, max_bytes, is_over: false, flaw: None };
        write(&mut writer)?;
        writer.check_size()?;
        Ok(writer.flaw)
    }

    pub fn object(&mut self, members: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        self.out.push(b'{');
        members(self)?;
        self.out.push(b'}');
        Ok(())
    }

    /// Like all `optional_` members, it is left out when empty or zero, which is how protobuf says "not set".
    pub fn optional_object(&mut self, name: &str, members: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        let before = self.out.len();
        self.key(name.as_bytes());
        let start = self.out.len();
        self.object(members)?;
        if self.out[start..] == *b"{}" {
            self.out.truncate(before);
        }
        Ok(())
    }

    pub fn optional_text(&mut self, name: &str, text: &[u8]) {
        if !text.is_empty() {
            self.key(name.as_bytes());
            self.text(text);
        }
    }

    pub fn optional_number(&mut self, name: &str, number: u64) {
        if number != 0 {
            self.key(name.as_bytes());
            self.raw(itoa::Buffer::new().format(number));
        }
    }

    pub fn optional_id(&mut self, name: &str, id: &[u8]) {
        if id.iter().any(|&byte| byte != 0) && self.claim(2 * id.len()) {
            self.key(name.as_bytes());
            let digit = |nibble: u8| b"0123456789abcdef"[usize::from(nibble)];
            self.out.push(b'"');
            self.out.extend(id.iter().flat_map(|byte| [digit(byte >> 4), digit(byte & 15)]));
            self.out.push(b'"');
        }
    }

    /// The `KeyValue`s that `message` holds under `tag`, as an optional object.
    pub fn attributes(&mut self, name: &str, message: &[u8], tag: u64) -> Result<()> {
        self.optional_object(name, |out| out.key_values(message, tag, 0))
    }

    /// Members that another writer has rendered.
    pub fn rendered(&mut self, members: &[u8]) {
        if !members.is_empty() && self.claim(members.len()) {
            self.comma();
            self.out.extend_from_slice(members);
        }
    }

    pub fn key(&mut self, name: &[u8]) {
        self.comma();
        self.text(name);
        self.out.push(b':');
    }

    pub fn any_value(&mut self, value: &[u8], depth: usize) -> Result<()> {
        let is_known = |(tag, _): &(u64, Wire)| *tag <= 7 || *tag == u64::from(TOO_DEEP_JSON);
        let last = |last, field: Result<_>| field.map(|field| Some(field).filter(is_known).or(last));
        match wire::fields(value).try_fold(None, last)? {
            Some((1, Wire::Bytes(text))) => self.text(text),
            Some((2, Wire::Number(flag))) => self.raw(if flag == 0 { "false" } else { "true" }),
            Some((3, Wire::Number(number))) => self.raw(itoa::Buffer::new().format(number.cast_signed())),
            Some((4, Wire::Number(bits))) => self.double(f64::from_bits(bits)),
            Some((5 | 6, Wire::Bytes(_))) if depth == MAX_NESTING => {
                self.flaw = Some("a value nested too deeply is kept as Base64 of its protobuf");
                self.base64(value);
            }
            Some((5, Wire::Bytes(array))) => self.array(array, depth + 1)?,
            Some((6, Wire::Bytes(map))) => self.object(|out| out.key_values(map, 1, depth + 1))?,
            Some((7, Wire::Bytes(bytes))) => self.base64(bytes),
            Some((tag, Wire::Bytes(json))) if tag == u64::from(TOO_DEEP_JSON) => {
                self.text(json);
                self.flaw = Some("a value nested too deeply is kept as the text of its JSON");
            }
            _ => self.raw("null"),
        }
        self.check_size()
    }

    fn key_values(&mut self, message: &[u8], tag: u64, depth: usize) -> Result<()> {
        wire::each(message, tag, |pair| {
            self.key(wire::last(pair, 1)?);
            self.any_value(wire::last(pair, 2)?, depth)
        })
    }

    fn array(&mut self, array: &[u8], depth: usize) -> Result<()> {
        self.out.push(b'[');
        wire::each(array, 1, |item| {
            self.comma();
            self.any_value(item, depth)
        })?;
        self.out.push(b']');
        Ok(())
    }

    fn double(&mut self, number: f64) {
        match number {
            f64::INFINITY => self.text(b"Infinity"),
            f64::NEG_INFINITY => self.text(b"-Infinity"),
            _ if number.is_nan() => self.text(b"NaN"),
            _ => self.raw(ryu::Buffer::new().format_finite(number)),
        }
    }

    fn text(&mut self, bytes: &[u8]) {
        // A byte takes up to six as an escape. Only a text that might not fit is worth measuring.
        if (self.has_room(6 * bytes.len()) || self.claim(escaped_len(bytes)))
            && let Err(flaw) = write_lossy(bytes, self.out)
        {
            self.flaw = Some(flaw);
        }
    }

    fn base64(&mut self, bytes: &[u8]) {
        if self.claim(bytes.len() / 3 * 4) {
            self.text(STANDARD.encode(bytes).as_bytes());
        }
    }

    fn has_room(&self, bytes: usize) -> bool {
        self.out.len() - self.start + bytes <= self.max_bytes
    }

    /// Whether to write this much more.
    fn claim(&mut self, bytes: usize) -> bool {
        self.is_over |= !self.has_room(bytes);
        !self.is_over
    }

    fn check_size(&mut self) -> Result<()> {
        ensure!(self.claim(0), TooLarge::Record(self.max_bytes));
        Ok(())
    }

    fn raw(&mut self, json: &str) {
        self.out.extend_from_slice(json.as_bytes());
    }

    fn comma(&mut self) {
        if !matches!(self.out.last(), None | Some(b'{' | b'[')) {
            self.out.push(b',');
        }
    }
}

fn escaped_len(bytes: &[u8]) -> usize {
    let mut len = 0;
    for chunk in bytes.utf8_chunks() {
        escape(chunk.valid(), |piece| len += piece.len());
        len += if chunk.invalid().is_empty() { 0 } else { char::REPLACEMENT_CHARACTER.len_utf8() };
    }
    len
}
