//! Strings with `{field}` or `{field|default}` in them.

use std::fmt::Write;
use std::str::FromStr;

use anyhow::{anyhow, bail};

use crate::record::{FieldPath, Record, Value};
use crate::string_type::{brief, column, string_type};
use crate::time::{Strftime, Zone};

const MAX_DEPTH: usize = 16;

/// `{field}`, `{field|default}`, `{first|{second|default}}` or `{_time:%Y-%m-%d}` amid text. `{{` and `}}` are
/// plain braces. A field that is missing, null or empty takes its default.
#[derive(Clone)]
pub struct Template {
    text: String,
    parts: Vec<Part>,
}

string_type!(Template, "Text with `{field}` or `{field|default}` in it.");

#[derive(Debug, Clone)]
pub enum Part {
    Literal(String),
    Field { path: FieldPath, time_format: Option<Strftime>, default: Option<Vec<Part>> },
}

/// A piece of a rendered template.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Piece<'a> {
    /// Text from the config, which is trusted.
    Literal(&'a str),
    /// Text from the record, which is not. It is empty for a missing field with no default.
    Value(&'a str),
}

/// How to make a value harmless where the template is used. With any but `None`, an empty value becomes `_`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Escape {
    None,
    /// Within one segment of a file path or object key: `/`, `\`, `%`, controls and a leading dot are
    /// percent-encoded, and a long value is shortened to 128 bytes with a hash.
    Path,
    /// All but letters, digits and `-._~` is percent-encoded. `.` and `..` become `_` and `__`.
    Url,
    /// For an index or topic name: all but ASCII letters, digits and `-._` becomes `_`, as do `.` and `..`.
    Name,
}

impl Escape {
    pub fn apply(self, value: &str, out: &mut String) {
        let plain = |c: char| c.is_ascii_alphanumeric() || matches!(c, '-' | '.' | '_');
        match (self, value) {
            (Escape::None, _) => out.push_str(value),
            (_, "") | (Escape::Url | Escape::Name, ".") => out.push('_'),
            // URL parsers take even `%2E%2E` for the parent.
            (Escape::Url | Escape::Name, "..") => out.push_str("__"),
            (Escape::Name, _) => out.extend(value.chars().map(|c| if plain(c) { c } else { '_' })),
            (Escape::Url, _) => percent_encode(value, out, |_, c| plain(c) || c == '~'),
            (Escape::Path, _) => {
                const MAX_BYTES: usize = 128;
                let start = out.len();
                percent_encode(value, out, |at, c| {
                    !(c.is_control() || matches!((at, c), (_, '/' | '\\' | '%') | (0, '.')))
                });
                if out.len() - start > MAX_BYTES {
                    out.truncate(out.floor_char_boundary(start + MAX_BYTES - 17));
                    _ = write!(out, "-{:016x}", xxhash_rust::xxh3::xxh3_64(value.as_bytes()));
                }
            }
        }
    }
}

fn percent_encode(value: &str, out: &mut String, keep: impl Fn(usize, char) -> bool) {
    for (at, c) in value.char_indices() {
        if keep(at, c) {
            out.push(c);
        } else {
            out.extend(c.encode_utf8(&mut [0; 4]).bytes().map(percent_encoding::percent_encode_byte));
        }
    }
}

impl Template {
    pub fn as_str(&self) -> &str {
        &self.text
    }

    pub fn parts(&self) -> &[Part] {
        &self.parts
    }

    /// The text, if the template names no field.
    pub fn as_literal(&self) -> Option<&str> {
        (self.parts.len() <= 1 && !matches!(self.parts.first(), Some(Part::Field { .. }))).then(|| self.prefix())
    }

    /// What it might render, with every default and time format in use, for checking the text that the config gives.
    pub fn sample(&self) -> String {
        fn text(part: &Part) -> String {
            match part {
                Part::Literal(text) => text.clone(),
                Part::Field { time_format: Some(format), .. } => format.display(0, &Zone::UTC).to_string(),
                Part::Field { default: Some(default), .. } if !default.is_empty() => default.iter().map(text).collect(),
                Part::Field { .. } => "x".to_owned(),
            }
        }
        self.parts.iter().map(text).collect()
    }

    /// The text before the first field.
    pub fn prefix(&self) -> &str {
        if let Some(Part::Literal(text)) = self.parts.first() { text } else { "" }
    }

    /// Appends the text for `record`. Tells whether every field had a value or a default.
    pub fn render(&self, record: &Record<'_>, escape: Escape, out: &mut String) -> bool {
        self.pieces(record, |piece| match piece {
            Piece::Literal(text) => out.push_str(text),
            Piece::Value(value) => escape.apply(value, out),
        })
    }

    /// Like [`Self::render`], for a caller with its own way to escape.
    pub fn pieces(&self, record: &Record<'_>, emit: impl FnMut(Piece<'_>)) -> bool {
        self.pieces_at(record, &Zone::UTC, record.time_us(), emit)
    }

    /// Like [`Self::pieces`], with `{_time:FORMAT}` showing `time_us`, and formatted times in `zone`.
    pub fn pieces_at(&self, record: &Record<'_>, zone: &Zone, time_us: i64, mut emit: impl FnMut(Piece<'_>)) -> bool {
        let lookup = |path: &FieldPath, time_format: Option<&Strftime>| match time_format {
            Some(format) => {
                let time_us = if path.as_str() == "_time" { time_us } else { record.received_us() };
                Some(record.format(format.display(time_us, zone)))
            }
            None => present(record, path).map(|value| record.text_of(value)),
        };
        expand(&self.parts, &lookup, &mut emit)
    }
}

fn present<'a>(record: &Record<'a>, path: &FieldPath) -> Option<Value<'a>> {
    record.get(path).filter(|value| !matches!(value, Value::Null | Value::Text("")))
}

fn expand<'v>(
    parts: &[Part],
    lookup: &impl Fn(&FieldPath, Option<&Strftime>) -> Option<&'v str>,
    emit: &mut impl FnMut(Piece<'_>),
) -> bool {
    let mut complete = true;
    for part in parts {
        match part {
            Part::Literal(text) => emit(Piece::Literal(text)),
            Part::Field { path, time_format, default } => match (lookup(path, time_format.as_ref()), default) {
                // A formatted time holds nothing but what the config put there, its slashes too.
                (Some(time), _) if time_format.is_some() => emit(Piece::Literal(time)),
                (Some(value), _) => emit(Piece::Value(value)),
                (None, Some(default)) => complete &= expand(default, lookup, emit),
                (None, None) => {
                    emit(Piece::Value(""));
                    complete = false;
                }
            },
        }
    }
    complete
}

impl FromStr for Template {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        let mut rest = text;
        let parts = parse_parts(&mut rest, 0).map_err(|cause| {
            anyhow!("bad template `{}`: {cause:#} at column {}", brief(text), column(text, text.len() - rest.len()))
        })?;
        Ok(Self { text: text.to_owned(), parts })
    }
}

/// Reads to the end, or inside a default up to its closing brace.
fn parse_parts(rest: &mut &str, depth: usize) -> anyhow::Result<Vec<Part>> {
    let mut parts = Vec::new();
    while let Some(next) = rest.chars().next() {
        let doubled = depth == 0 && (rest.starts_with("{{") || rest.starts_with("}}"));
        match next {
            '{' if !doubled => parts.push(parse_field(rest, depth)?),
            '}' if depth > 0 => break,
            '}' if !doubled => bail!("`}}` closes nothing (write `}}}}` for a plain one)"),
            _ => {
                match parts.last_mut() {
                    Some(Part::Literal(text)) => text.push(next),
                    _ => parts.push(Part::Literal(next.into())),
                }
                *rest = &rest[next.len_utf8() + usize::from(doubled)..];
            }
        }
    }
    Ok(parts)
}

fn parse_field(rest: &mut &str, depth: usize) -> anyhow::Result<Part> {
    anyhow::ensure!(depth < MAX_DEPTH, "defaults nest more than {MAX_DEPTH} deep");
    let end = rest[1..].find(['{', '|', '}']).map_or(rest.len(), |at| at + 1);
    let name = rest[1..end].trim();
    let (path, time_format) = match name.split_once(':') {
        Some((time @ ("_time" | "_received"), format)) => (time.parse()?, Some(format.parse()?)),
        _ => (name.parse()?, None),
    };
    *rest = &rest[end..];
    let mut default = None;
    if let Some(after) = rest.strip_prefix('|') {
        *rest = after;
        default = Some(parse_parts(rest, depth + 1)?);
    }
    *rest = rest.strip_prefix('}').ok_or_else(|| anyhow!("expected `}}` (write `{{{{` for a plain `{{`)"))?;
    Ok(Part::Field { path, time_format, default })
}

#[cfg(test)]
mod tests;
