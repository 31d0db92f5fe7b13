//! The name of a record's index.

use std::sync::Arc;

use anyhow::{Result, ensure};
use jiff::civil::Date;
use jiff::{ToSpan, tz};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::record::Record;
use crate::template::{Escape, Template};
use crate::time::DAY_US;

const MAX_NAME_BYTES: usize = 255;
const SUFFIX_BYTES: usize = "-YYYY-MM-DD".len();
/// What Elasticsearch adds to a data stream's name to name its indexes.
const BACKING_BYTES: usize = ".ds--YYYY.MM.DD-000001".len();
/// Goes before a name that a field would start with `_` or `-`, which is invalid, or `.`, which is the system's.
const SAFE_START: &str = "shipq";

/// An index, alias or data stream. It may hold `{field}` or `{field|default}`.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(try_from = "Template")]
pub struct IndexTemplate(pub Template);

impl TryFrom<Template> for IndexTemplate {
    type Error = anyhow::Error;

    fn try_from(template: Template) -> Result<Self> {
        let sample = template.sample();
        let is_forbidden = |c: char| c.is_uppercase() || c.is_control() || r#"\/*?"<>| ,#:"#.contains(c);
        ensure!(
            !sample.contains(is_forbidden)
                && !sample.starts_with(['_', '-', '+'])
                && !matches!(&*sample, "" | "." | ".."),
            r#"an index name is in lower case, has no space and none of \/*?"<>|,#: and doesn't start with _, - or +"#
        );
        ensure!(sample.len() + SUFFIX_BYTES <= MAX_NAME_BYTES, "the index name is too long");
        Ok(Self(template))
    }
}

/// How often a new index is begun, by the receive time in UTC.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Roll {
    #[default]
    None,
    Day,
    /// Named after its Monday.
    Week,
    /// Named after its first day.
    Month,
}

impl Roll {
    fn suffix(self, time_us: i64) -> String {
        let date = tz::Offset::UTC.to_datetime(jiff::Timestamp::from_microsecond(time_us).unwrap_or_default()).date();
        let start: Date = match self {
            Self::None => return String::new(),
            Self::Day => date,
            Self::Week => date.saturating_sub(i64::from(date.weekday().to_monday_zero_offset()).days()),
            Self::Month => date.first_of_month(),
        };
        format!("-{start}")
    }
}

#[derive(Clone)]
pub struct IndexNamer {
    template: Arc<Template>,
    roll: Roll,
    /// The latest day seen, and its suffix.
    day: Option<i64>,
    suffix: String,
    name: String,
}

impl IndexNamer {
    pub fn new(template: &IndexTemplate, roll: Roll) -> Self {
        Self { template: Arc::new(template.0.clone()), roll, day: None, suffix: String::new(), name: String::new() }
    }

    /// The name at `time_us`, if it is the same for every record.
    pub fn fixed_name(&self, time_us: i64) -> Option<String> {
        self.template.as_literal().map(|name| format!("{name}{}", self.roll.suffix(time_us)))
    }

    pub fn name(&mut self, record: &Record<'_>) -> &str {
        let day = record.received_us().div_euclid(DAY_US);
        if self.day.replace(day) != Some(day) {
            self.suffix = self.roll.suffix(record.received_us());
        }
        self.name.clear();
        self.template.render(record, Escape::Name, &mut self.name);
        self.name.make_ascii_lowercase();
        if self.template.prefix().is_empty() && self.name.starts_with(['_', '-', '.']) {
            self.name.insert_str(0, SAFE_START);
        }
        if self.template.as_literal().is_none() {
            let added = if self.roll == Roll::None { BACKING_BYTES } else { SUFFIX_BYTES };
            self.name.truncate(self.name.floor_char_boundary(MAX_NAME_BYTES - added));
        }
        self.name.push_str(&self.suffix);
        &self.name
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rolled_index_is_named_after_the_first_day_of_its_period() {
        let saturday = "2027-01-02T23:59:59Z".parse::<jiff::Timestamp>().unwrap().as_microsecond();
        let suffixes = [Roll::None, Roll::Day, Roll::Week, Roll::Month].map(|roll| roll.suffix(saturday));
        assert_eq!(suffixes, ["", "-2027-01-02", "-2026-12-28", "-2027-01-01"]);
    }

    #[test]
    fn a_name_that_the_server_would_refuse_is_a_config_error() {
        let is_valid = |text: &str| IndexTemplate::try_from(text.parse::<Template>().unwrap()).is_ok();
        for good in ["app", "logs-{Service|none}", "{service}", ".hidden", "app-{_time:%Y.%m}"] {
            assert!(is_valid(good), "{good}");
        }
        for bad in ["App", "a b", "_app", "logs-{service|N/A}", "a,b", "app-{_time:%H:%M}", ".."] {
            assert!(!is_valid(bad), "{bad}");
        }
    }
}
