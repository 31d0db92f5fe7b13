//! Regular expressions, in PCRE's syntax and in bounded time.
//!
//! Two engines stand behind the one type. `regex` is linear in the input and does all the searching that it can.
//! PCRE2 has look-around and back-references, and its JIT finds groups several times faster; but it backtracks,
//! so it runs under a limit. When it hits the limit, `regex` answers if it can.

mod backtracker;
mod dialect;
mod search;

use std::ops::Range;
use std::str::FromStr;
use std::sync::Arc;

use anyhow::anyhow;
use regex::bytes::{CaptureLocations, Regex};

use crate::string_type::{brief, string_type};
use backtracker::Backtracker;
use search::Search;

/// A compiled regular expression. A thread that matches much should have its own clone.
#[derive(Clone)]
pub struct Pattern {
    text: Arc<str>,
    /// `None` if the pattern needs backtracking.
    linear: Option<Regex>,
    /// `None` if only `regex` knows the syntax.
    backtracker: Option<Arc<Backtracker>>,
    names: Arc<[Option<String>]>,
}

string_type!(Pattern, "A regular expression in PCRE syntax; look-around works.");

/// The pattern backtracked too much on this text.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("{}", Self::CAUSE)]
pub struct GaveUp;

impl GaveUp {
    pub const CAUSE: &str = "the pattern backtracks too much on this text";
}

/// Where the groups of a match lie. It is reused from match to match, for one pattern.
#[derive(Clone)]
pub struct Groups {
    /// Start and end of each group, or `usize::MAX`.
    offsets: Vec<usize>,
    linear: Option<CaptureLocations>,
}

impl Groups {
    /// Group 0 is the whole match. `None` if the group took no part in it.
    #[inline]
    pub fn get<'t>(&self, text: &'t str, group: usize) -> Option<&'t str> {
        text.get(self.range(group)?)
    }

    #[inline]
    pub fn range(&self, group: usize) -> Option<Range<usize>> {
        let (&start, &end) = (self.offsets.get(2 * group)?, self.offsets.get(2 * group + 1)?);
        (start <= end && end != usize::MAX).then_some(start..end)
    }
}

impl FromStr for Pattern {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        Self::compile(text, false)
    }
}

impl Pattern {
    fn compile(text: &str, dot_matches_newline: bool) -> anyhow::Result<Self> {
        let linear = dialect::linear(text, dot_matches_newline);
        let backtracker = Backtracker::new(text, dot_matches_newline, linear.is_none());
        let names = match (&linear, &backtracker) {
            (Some(linear), _) => linear.capture_names().map(|name| name.map(str::to_owned)).collect(),
            (None, Ok(backtracker)) => backtracker.group_names().into(),
            (None, Err(error)) => return Err(anyhow!("bad pattern `{}`: {error}", brief(text))),
        };
        Ok(Self { text: text.into(), linear, backtracker: backtracker.ok().map(Arc::new), names })
    }

    /// The pattern for parsing whole records: `.` matches a line break too, so that a closing `(.*)` doesn't cut a
    /// stack trace off. A pattern that deals with line breaks itself stays as it is.
    pub fn across_lines(&self) -> anyhow::Result<Self> {
        Self::compile(&self.text, !dialect::mentions_lines(&self.text))
    }

    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// Whether it may depend on where the text starts or ends. In doubt, it does.
    pub fn has_anchor(&self) -> bool {
        dialect::has_anchor(&self.text)
    }

    /// The name of each group, from group 0 on.
    pub fn group_names(&self) -> &[Option<String>] {
        &self.names
    }

    /// Whether the pattern matches anywhere in `text`. Giving up counts as no match.
    #[inline]
    pub fn is_match(&self, text: &str) -> bool {
        self.try_is_match(text).unwrap_or(false)
    }

    /// Like [`Self::is_match`], for text that may not be UTF-8.
    #[inline]
    pub fn is_match_bytes(&self, bytes: &[u8]) -> bool {
        match &self.linear {
            Some(linear) if linear.is_match(bytes) => true,
            Some(_) if simdutf8::basic::from_utf8(bytes).is_ok() => false,
            _ => self.is_match(&String::from_utf8_lossy(bytes)),
        }
    }

    #[inline]
    pub fn try_is_match(&self, text: &str) -> Result<bool, GaveUp> {
        match &self.linear {
            Some(linear) => Ok(linear.is_match(text.as_bytes())),
            None => self.backtrack(&mut Search::new(text), 0, &mut []),
        }
    }

    pub fn groups(&self) -> Groups {
        Groups {
            offsets: vec![usize::MAX; 2 * self.names.len()],
            linear: self.linear.as_ref().map(Regex::capture_locations),
        }
    }

    /// Finds the first match, and its groups.
    #[inline]
    pub fn captures(&self, text: &str, groups: &mut Groups) -> Result<bool, GaveUp> {
        self.captures_from(&mut Search::new(text), 0, groups)
    }

    /// Visits every match that is not empty, from left to right.
    pub fn each_match(&self, text: &str, groups: &mut Groups, mut visit: impl FnMut(&Groups)) -> Result<(), GaveUp> {
        let mut search = Search::new(text);
        let mut from = 0;
        while from < text.len() && self.captures_from(&mut search, from, groups)? {
            let found = groups.range(0).unwrap_or(from..from);
            if !found.is_empty() {
                visit(groups);
            }
            from = text.ceil_char_boundary(found.end.max(found.start + 1).max(from + 1));
            search.check_deadline()?;
        }
        Ok(())
    }

    #[inline]
    fn captures_from(&self, search: &mut Search<'_>, from: usize, groups: &mut Groups) -> Result<bool, GaveUp> {
        let (Some(linear), Some(locations)) = (&self.linear, &mut groups.linear) else {
            return self.backtrack(search, from, &mut groups.offsets);
        };
        let bytes = search.text.as_bytes();
        // A parser's pattern mostly matches right at the start, and then there is nothing to search for.
        if from == 0 && self.backtrack(search, 0, &mut groups.offsets) == Ok(true) {
            return Ok(true);
        }
        let Some(found) = linear.find_at(bytes, from) else { return Ok(false) };
        if self.names.len() == 1 {
            groups.offsets.copy_from_slice(&[found.start(), found.end()]);
        } else if self.backtrack(search, found.start(), &mut groups.offsets) != Ok(true) {
            linear.captures_read_at(locations, bytes, found.start());
            for (group, pair) in groups.offsets.chunks_exact_mut(2).enumerate() {
                (pair[0], pair[1]) = locations.get(group).unwrap_or((usize::MAX, usize::MAX));
            }
        }
        Ok(true)
    }

    #[inline]
    fn backtrack(&self, search: &mut Search<'_>, from: usize, offsets: &mut [usize]) -> Result<bool, GaveUp> {
        self.backtracker.as_ref().ok_or(GaveUp)?.run(search, from, offsets)
    }
}

#[cfg(test)]
mod tests;
