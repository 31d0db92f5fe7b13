//! Formats for reading times. strftime and Java patterns compile to one list of items.

mod compile;
mod read;

use std::str::FromStr;

use anyhow::anyhow;

use super::civil::{SECOND_US, in_range};
use super::cursor::Cursor;
use super::{Zone, iso};
use crate::string_type::{brief, string_type};

#[derive(Clone)]
pub struct TimeFormat {
    text: String,
    syntax: Syntax,
}

string_type!(
    TimeFormat,
    "`iso8601`, `unix`, `unix_ms`, `unix_us`, `unix_ns`, a strftime format or a Java pattern such as `yyyy-MM-dd HH:mm:ss`."
);

#[derive(Clone)]
enum Syntax {
    Iso8601,
    /// A count since 1970, in units of this many nanoseconds.
    Epoch(i64),
    Items(Vec<Item>),
}

#[derive(Debug, Clone, PartialEq, Eq)]
enum Item {
    Byte(u8),
    /// Any run of blanks.
    Space,
    Year,
    ShortYear,
    Month,
    MonthName,
    Day,
    DayOfYear,
    Weekday,
    Hour,
    Minute,
    Second,
    Fraction,
    /// A count, as Java reads `ss:SSS`: `:7` is 7 ms where `.7` would be 700.
    Millis,
    AmPm,
    /// An offset, an abbreviation or an IANA name.
    Zone,
    Epoch,
    Optional(Vec<Item>),
}

impl TimeFormat {
    pub fn iso8601() -> Self {
        Self { text: "iso8601".into(), syntax: Syntax::Iso8601 }
    }

    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// The time that all of `text` spells. One with no offset is in `zone`; one with no year, or no date at all, is
    /// the one nearest to `near_us`.
    #[inline]
    pub fn parse(&self, text: &str, zone: &Zone, near_us: i64) -> Option<i64> {
        let text = text.trim_ascii();
        match &self.syntax {
            Syntax::Iso8601 => iso::parse_in(text, zone),
            Syntax::Epoch(unit_ns) => epoch(text, *unit_ns),
            Syntax::Items(items) => {
                let mut cursor = Cursor(text.as_bytes());
                read::read(items, &mut cursor, zone, near_us).filter(|_| cursor.0.is_empty())
            }
        }
    }

    /// Reads a time off the front of `text`, by a strftime or Java format, and gives what follows it too.
    pub(crate) fn parse_prefix<'t>(&self, text: &'t str, zone: &Zone, near_us: i64) -> Option<(i64, &'t str)> {
        let Syntax::Items(items) = &self.syntax else { return None };
        let mut cursor = Cursor(text.as_bytes());
        let time_us = read::read(items, &mut cursor, zone, near_us)?;
        Some((time_us, text.get(text.len() - cursor.0.len()..)?))
    }

    /// For a format written in the source, which tests cover.
    pub(crate) fn known(text: &'static str) -> Self {
        text.parse().expect("a built-in time format is valid")
    }
}

/// Decimal digits are read exactly: a float would be off by a microsecond.
fn epoch(text: &str, unit_ns: i64) -> Option<i64> {
    if text.contains(['e', 'E']) {
        let micros = text.parse::<f64>().ok()? * (unit_ns as f64 / 1000.0);
        return in_range(micros.round() as i64);
    }
    let (whole, fraction) = text.split_once('.').unwrap_or((text, "0"));
    let mut cursor = Cursor(fraction.as_bytes());
    let millionths = i128::from(cursor.fraction().filter(|_| cursor.0.is_empty())?);
    let signed = if whole.starts_with('-') { -millionths } else { millionths };
    let units_millionths = i128::from(whole.parse::<i64>().ok()?) * 1_000_000 + signed;
    in_range((units_millionths * i128::from(unit_ns)).div_euclid(1_000_000_000).try_into().ok()?)
}

impl FromStr for TimeFormat {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        let syntax = match text.to_ascii_lowercase().as_str() {
            "iso8601" | "rfc3339" | "%+" => Syntax::Iso8601,
            "unix" => Syntax::Epoch(SECOND_US * 1000),
            "unix_ms" => Syntax::Epoch(1_000_000),
            "unix_us" => Syntax::Epoch(1000),
            "unix_ns" => Syntax::Epoch(1),
            _ => Syntax::Items(
                compile::compile(text).map_err(|cause| anyhow!("bad time format `{}`: {cause}", brief(text)))?,
            ),
        };
        Ok(Self { text: text.to_owned(), syntax })
    }
}
