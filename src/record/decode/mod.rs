//! From the bytes in the queue to a record's first fields.
//!
//! A decoder is a function `decode(&mut Record<'a>, &'a str) -> Result<(), Failure>`. It calls `set_text` once and
//! `set_named` or `set_time` as it likes, and sets nothing if it fails.

pub mod cri;
mod fields;
mod letter;
pub mod syslog;

use std::fmt;

use schemars::JsonSchema;
use serde::Deserialize;

use super::{Key, Record, Value};
use crate::time::Zone;
pub use fields::ID_FIELD;

/// How the records of a block are to be read. Its code is stored in the queue, so codes never change.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    /// Text for `_raw`. What is not UTF-8 becomes U+FFFD.
    Text,
    /// Bytes for `_raw`, untouched.
    Bytes,
    /// A JSON object of fields, made by a source. It may set `_time` and `_received` (RFC 3339 or microseconds),
    /// `_host`, `_path`, `_raw`, `_error` and [`ID_FIELD`]. Its text is `_raw`, or else `message`.
    Fields,
    /// A line of a container's output, with the runtime's time and the stream in front.
    Cri,
    /// One syslog message, whose text goes to `message`. An origin field [`syslog::ZONE_FIELD`] may name its zone.
    Syslog { protocol: syslog::Protocol, on_error: Option<OnError> },
}

const SYSLOG: u8 = 16;
const ON_ERROR: [Option<OnError>; 4] = [None, Some(OnError::Keep), Some(OnError::DeadLetter), Some(OnError::Drop)];

impl Format {
    /// The value for `Origin::format`.
    pub const fn code(self) -> u8 {
        match self {
            Format::Text => 0,
            Format::Bytes => 1,
            Format::Fields => 2,
            Format::Cri => 3,
            Format::Syslog { protocol, on_error: None } => SYSLOG + protocol as u8,
            Format::Syslog { protocol, on_error: Some(choice) } => SYSLOG + 4 * (1 + choice as u8) + protocol as u8,
        }
    }

    pub fn from_code(code: u8) -> Option<Self> {
        match code {
            0 => Some(Format::Text),
            1 => Some(Format::Bytes),
            2 => Some(Format::Fields),
            3 => Some(Format::Cri),
            SYSLOG..32 => Some(Format::Syslog {
                protocol: syslog::Protocol::ALL[usize::from(code % 4)],
                on_error: ON_ERROR[usize::from(code / 4 % 4)],
            }),
            _ => None,
        }
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Format::Text | Format::Bytes => "text",
            Format::Fields => "fields",
            Format::Cri => "container",
            Format::Syslog { .. } => "syslog",
        }
    }

    /// What the source was told to do with a record that doesn't decode.
    pub(crate) fn on_error(self) -> Option<OnError> {
        if let Format::Syslog { on_error, .. } = self { on_error } else { None }
    }
}

impl From<Format> for u8 {
    fn from(format: Format) -> u8 {
        format.code()
    }
}

/// What becomes of a record that doesn't parse.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum OnError {
    /// Ship the text, with `_error`.
    Keep,
    DeadLetter,
    Drop,
}

/// Why text doesn't parse. It never quotes the text, which may be about to be redacted.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Failure {
    pub cause: &'static str,
    offset: Option<u32>,
}

impl Failure {
    pub const fn new(cause: &'static str) -> Self {
        Self { cause, offset: None }
    }

    pub const fn at(cause: &'static str, offset: usize) -> Self {
        Self { cause, offset: Some(offset as u32) }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.cause)?;
        self.offset.map_or(Ok(()), |offset| write!(f, " at byte {offset}"))
    }
}

impl std::error::Error for Failure {}

pub(super) const NOT_UTF8: &str = "invalid UTF-8";

impl<'a> Record<'a> {
    /// Fills in a freshly loaded record. `text` is its bytes, if they are UTF-8. After a failure the text is in the
    /// record as it came.
    #[inline]
    pub(crate) fn decode(&mut self, format: Format, zone: &Zone, text: Option<&'a str>) -> Result<(), Failure> {
        let block = self.block;
        let valid = text.is_some();
        let text = text.unwrap_or_else(|| self.text_of(Value::Bytes(block.raw(self.index))));
        let result = match format {
            Format::Bytes if !valid => {
                self.set_text(Key::RAW, Value::Bytes(block.raw(self.index)));
                Ok(())
            }
            Format::Text | Format::Bytes => {
                self.set_text(Key::RAW, Value::Text(text));
                Ok(())
            }
            Format::Fields => fields::decode(self, text),
            Format::Cri => cri::decode(self, text),
            Format::Syslog { protocol, .. } => syslog::decode(self, text, protocol, zone),
        };
        if result.is_err() && self.state.original.is_none() {
            self.set_text(Key::RAW, Value::Text(text));
        }
        if let Some(error) = &block.origin.error {
            self.set_error(error);
        } else if !valid {
            self.set_error(NOT_UTF8);
        }
        result
    }
}
