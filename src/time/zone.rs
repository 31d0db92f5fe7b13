//! Time zones, and writing a time in one.

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;

use anyhow::{Context, anyhow};
use jiff::Timestamp;
use jiff::tz::{Offset, TimeZone, TimeZoneDatabase};

use super::civil::{SECOND_US, clamp, in_range};
use super::cursor::Cursor;
use crate::string_type::{brief, string_type};

/// An IANA zone or a fixed offset. The rules are built in, so every host gives the same answer.
#[derive(Clone)]
pub struct Zone {
    name: Cow<'static, str>,
    rules: TimeZone,
    fixed_seconds: Option<i32>,
}

string_type!(Zone, "A time zone: `UTC`, an IANA name such as `Europe/Paris`, or an offset such as `+08:00`.");

impl Zone {
    pub const UTC: Zone = Zone { name: Cow::Borrowed("UTC"), rules: TimeZone::UTC, fixed_seconds: Some(0) };

    pub fn as_str(&self) -> &str {
        &self.name
    }

    pub fn is_utc(&self) -> bool {
        self.fixed_seconds == Some(0)
    }

    pub fn rules(&self) -> &TimeZone {
        &self.rules
    }

    /// What the zone's clocks show at `time_us`, counted as if it were UTC.
    #[inline]
    pub fn to_local(&self, time_us: i64) -> i64 {
        let seconds = self.fixed_seconds.unwrap_or_else(|| self.rules.to_offset(timestamp(time_us)).seconds());
        clamp(time_us) + i64::from(seconds) * SECOND_US
    }

    /// When the zone's clocks show `local_us`. In a repeated or skipped hour, the offset before the change holds.
    #[inline]
    pub fn to_utc(&self, local_us: i64) -> Option<i64> {
        match self.fixed_seconds {
            Some(seconds) => in_range(local_us - i64::from(seconds) * SECOND_US),
            None => to_utc_by(&self.rules, local_us),
        }
    }
}

pub(super) fn to_utc_by(rules: &TimeZone, local_us: i64) -> Option<i64> {
    let local = Offset::UTC.to_datetime(timestamp(in_range(local_us)?));
    in_range(rules.to_ambiguous_timestamp(local).compatible().ok()?.as_microsecond())
}

pub(super) fn timestamp(time_us: i64) -> Timestamp {
    Timestamp::from_microsecond(clamp(time_us)).unwrap_or(Timestamp::MAX)
}

impl Default for Zone {
    fn default() -> Self {
        Self::UTC
    }
}

impl FromStr for Zone {
    type Err = anyhow::Error;

    fn from_str(name: &str) -> anyhow::Result<Self> {
        let mut cursor = Cursor(name.as_bytes());
        let fixed_seconds = cursor.offset().filter(|_| cursor.0.is_empty());
        let rules = match fixed_seconds {
            Some(seconds) => TimeZone::fixed(Offset::from_seconds(seconds)?),
            None => {
                TimeZoneDatabase::bundled().get(name).ok().filter(|rules| !rules.is_unknown()).ok_or_else(|| {
                    let name = brief(name);
                    anyhow!(
                        "unknown time zone `{name}`: use a name such as `Europe/Paris` or an offset such as `+08:00`"
                    )
                })?
            }
        };
        Ok(Self { name: name.to_owned().into(), rules, fixed_seconds })
    }
}

/// A strftime format for writing times, known to be valid.
#[derive(Clone)]
pub struct Strftime(String);

string_type!(Strftime, "A strftime format, such as `%Y-%m-%d`.");

impl Strftime {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The time as the zone's clocks show it, for `write!` or `to_string`.
    pub fn display(&self, time_us: i64, zone: &Zone) -> impl fmt::Display {
        let time = timestamp(time_us).to_zoned_datetime(zone.rules.clone());
        fmt::from_fn(move |f| write!(f, "{}", time.strftime(&self.0)))
    }
}

impl FromStr for Strftime {
    type Err = anyhow::Error;

    fn from_str(format: &str) -> anyhow::Result<Self> {
        jiff::fmt::strtime::format(format, &timestamp(0).to_zoned_datetime(TimeZone::UTC))
            .with_context(|| format!("bad time format `{}`", brief(format)))?;
        Ok(Self(format.to_owned()))
    }
}
