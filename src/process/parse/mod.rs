//! What all parsers share: where the text comes from, what becomes of it, and what a failure leads to.

pub(super) mod delimiter;
pub(super) mod kv;
pub(super) mod preset;
pub(super) mod regex;
mod types;

use std::ops::Deref;

use schemars::JsonSchema;
use serde::Deserialize;

use super::{Halt, Scene};
use crate::config::Map;
use crate::record::{Failure, FieldPath, Key, Keys, Mark, OnError, Record, Value, json};
use types::Type;

#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(rename = "ParserOptions")]
pub(super) struct Options {
    /// The field to parse. Default: `_raw`, or `message` where the source puts its text there.
    field: Option<FieldPath>,
    /// Keeps that field after it has parsed.
    keep_original: bool,
    /// Converts fields after parsing.
    #[schemars(with = "Map<Type>")]
    types: Map<Type, FieldPath>,
    /// Default: `keep`, but `dead_letter` for a destination from which fields are removed or redacted.
    on_error: Option<OnError>,
}

#[derive(Clone)]
pub(super) enum Syntax {
    Json,
    Regex(regex::Regex),
    Kv(kv::Kv),
    Delimiter(delimiter::Delimiter),
    Preset(preset::Preset),
}

/// What a parser has to say besides the fields that it staged.
#[derive(Clone, Copy)]
enum Parsed<'a> {
    Fields,
    /// With the JSON text of just those fields.
    Object(&'a str),
    /// With the event time, or `None` if the log has one that can't be read.
    Timed(Option<i64>),
    /// The fields may be wrong, so this counts as a failure, although they are kept.
    Doubtful(Failure),
    /// What the text is instead of a record, such as a header.
    Nothing(&'static str),
}

#[derive(Clone)]
pub(super) struct Parser {
    options: Options,
    syntax: Syntax,
    /// The key of each entry of `types`, unless it may be nested.
    typed_keys: Vec<Option<Key>>,
}

impl Parser {
    pub fn new(options: &Options, syntax: Syntax, keys: &mut Keys) -> Self {
        let names = options.types.iter().map(|(path, _)| path.as_str());
        let typed_keys = names.map(|name| (!name.contains('.')).then(|| keys.intern(name))).collect();
        Self { options: options.clone(), syntax, typed_keys }
    }

    #[inline]
    pub fn apply<'a>(&mut self, record: &mut Record<'a>, scene: Scene<'_>) -> Result<(), Halt<'static>> {
        let Options { field, keep_original, on_error, .. } = &self.options;
        let (key, value) = match field {
            None => (Some(record.text_key()), record.value(record.text_key())),
            Some(path) => (record.key_of(path), record.get(path)),
        };
        let Some(value) = value.filter(|value| *value != Value::Null) else { return Ok(()) };
        let (mark, text) = (record.mark(), record.text_of(value));
        let parsed = match self.syntax.stage(record, text) {
            // A whole line is dropped, but not a record that has other fields.
            Ok(Parsed::Nothing(what)) if key == Some(Key::RAW) => {
                return Err(Halt::Dropped(what));
            }
            Ok(Parsed::Nothing(_)) => {
                record.discard(mark);
                return Ok(());
            }
            Ok(Parsed::Doubtful(failure)) => {
                key.into_iter().for_each(|key| record.note_parsed(key, true));
                self.note_kept(record, key, text, mark);
                record.adopt(mark, None, key);
                settle_failure(record, scene, *on_error, None, failure)?;
                return self.convert(record, scene);
            }
            Ok(parsed) => parsed,
            Err(failure) => {
                record.discard(mark);
                return settle_failure(record, scene, *on_error, key, failure);
            }
        };
        if *keep_original {
            self.note_kept(record, key, text, mark);
        }
        match (key, field) {
            (Some(key), _) => record.note_parsed(key, *keep_original),
            (None, Some(path)) if !keep_original => record.edit(path, |_, _| None),
            (None, _) => {}
        }
        let members = if let Parsed::Object(members) = parsed { Some(members) } else { None };
        record.adopt(mark, members, key.filter(|_| *keep_original));
        match parsed {
            Parsed::Timed(Some(time_us)) => record.set_time(time_us),
            Parsed::Timed(None) => scene.set_error(record, "the time is in an unknown format: set `time_format`"),
            _ => {}
        }
        self.convert(record, scene)
    }

    /// `key` is the field that was parsed, unless that is a nested one.
    fn note_kept<'a>(&self, record: &mut Record<'a>, key: Option<Key>, text: &'a str, mark: Mark) {
        let nested = || record.roots(self.options.field.as_ref()?).find(|(_, inside)| inside.is_some());
        if let Some((key, inside)) = key.map(|key| (key, None)).or_else(nested) {
            record.keep(key, inside, text, mark);
        }
    }

    /// A value that doesn't convert stays as it is. It gives nothing away, so by default the record ships.
    #[inline]
    fn convert<'a>(&self, record: &mut Record<'a>, scene: Scene<'_>) -> Result<(), Halt<'static>> {
        for ((path, wanted), key) in self.options.types.iter().zip(&self.typed_keys) {
            let mut failed = false;
            let convert = |record: &Record<'a>, value| {
                let converted = wanted.convert(record, value);
                failed |= converted.is_none();
                converted.or(Some(value))
            };
            match *key {
                Some(key) => record.edit_key(key, convert),
                None => record.edit(path, convert),
            }
            match self.options.on_error {
                _ if !failed => {}
                None | Some(OnError::Keep) => {
                    scene.set_error(record, format_args!("`{path}` is not {}", wanted.noun()))
                }
                Some(OnError::DeadLetter) => return Err(Halt::Dead(types::MISMATCH)),
                Some(OnError::Drop) => return Err(Halt::Dropped(types::MISMATCH)),
            }
        }
        Ok(())
    }
}

impl Syntax {
    #[inline]
    fn stage<'a>(&mut self, record: &mut Record<'a>, text: &'a str) -> Result<Parsed<'a>, Failure> {
        let result = match self {
            Syntax::Json => {
                json::stage_object(record, text).map(|members| members.map_or(Parsed::Fields, Parsed::Object))
            }
            Syntax::Regex(regex) => regex.stage(record, text),
            Syntax::Kv(kv) => kv.stage(record, text),
            Syntax::Delimiter(delimiter) => delimiter.stage(record, text),
            Syntax::Preset(preset) => preset.stage(record, text),
        };
        result.or_else(
            |failure| if text.trim_ascii().is_empty() { Ok(Parsed::Nothing("a blank line")) } else { Err(failure) },
        )
    }
}

/// Does what `on_error` says with a record whose `field` didn't parse.
#[cold]
pub(super) fn settle_failure(
    record: &mut Record<'_>,
    scene: Scene<'_>,
    on_error: Option<OnError>,
    field: Option<Key>,
    failure: Failure,
) -> Result<(), Halt<'static>> {
    match on_error.unwrap_or(if scene.hides_fields { OnError::DeadLetter } else { OnError::Keep }) {
        OnError::Keep => {
            record.note_unparsed(field, format_args!("{}: {failure}", scene.label));
            Ok(())
        }
        // Without the offset, so that letters with one cause are listed together.
        OnError::DeadLetter => Err(Halt::Dead(failure.cause)),
        OnError::Drop => Err(Halt::Dropped(failure.cause)),
    }
}

/// Text that separates things. `\t` and `\n` mean a tab and a line break even where YAML leaves them alone.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(inline)]
pub(super) struct Separator(String);

impl TryFrom<String> for Separator {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        match text.as_str() {
            "" => Err("a separator can't be empty"),
            r"\t" => Ok(Self("\t".into())),
            r"\n" => Ok(Self("\n".into())),
            _ => Ok(Self(text)),
        }
    }
}

impl Deref for Separator {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

/// The text before the first `separator`, and after it.
#[inline]
fn cut<'t>(text: &'t str, separator: &str) -> Option<(&'t str, &'t str)> {
    let (&first, more) = separator.as_bytes().split_first()?;
    let bytes = text.as_bytes();
    let mut at = find_byte(bytes, first)?;
    while !more.is_empty() && !bytes[at + 1..].starts_with(more) {
        at += 1 + find_byte(&bytes[at + 1..], first)?;
    }
    Some((&text[..at], &text[at + separator.len()..]))
}

/// Most fields are short, and for those a call to `memchr` costs more than the search.
#[inline]
fn find_byte(bytes: &[u8], wanted: u8) -> Option<usize> {
    const ONES: u128 = u128::MAX / 0xff;
    let Some(chunk) = bytes.first_chunk() else { return bytes.iter().position(|&byte| byte == wanted) };
    let differences = u128::from_le_bytes(*chunk) ^ u128::from_ne_bytes([wanted; 16]);
    match differences.wrapping_sub(ONES) & !differences & ONES << 7 {
        0 => memchr::memchr(wanted, &bytes[16..]).map(|at| at + 16),
        zeros => Some(zeros.trailing_zeros() as usize / 8),
    }
}

/// A file whose lines end in CR alone is one record. A parser that takes CR for white space would merge its lines.
fn refuse_bare_cr(text: &str) -> Result<(), Failure> {
    let bytes = text.trim_ascii_end().as_bytes();
    let bare = memchr::memchr_iter(b'\r', bytes).find(|at| bytes[at + 1] != b'\n');
    bare.map_or(Ok(()), |at| Err(Failure::at("a line ends in CR alone, not in LF or CRLF", at)))
}

fn refuse_repeats(names: &[String]) -> Result<(), String> {
    match names.iter().enumerate().find(|(at, name)| name.is_empty() || names[..*at].contains(name)) {
        Some((_, name)) if name.is_empty() => Err("a name in `names` is empty".into()),
        Some((_, name)) => Err(format!("`names` has `{name}` twice")),
        None => Ok(()),
    }
}
