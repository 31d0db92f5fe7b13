//! What is wrong with a config, and where.

use std::fmt;

use crate::string_type::{brief, without_middle};

/// Any section may quote a value in its message. The cause stands before it or after it, so both ends are kept.
const MAX_MESSAGE_BYTES: usize = 1000;

/// A line and column in the config text, both counted from 1.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Place {
    pub line: usize,
    pub column: usize,
}

/// A mistake in a config. It never quotes the line, which may hold a secret.
#[derive(Debug, Clone)]
pub struct Error {
    pub message: String,
    pub place: Option<Place>,
    /// The required key that was absent, so that a misspelling of it can be blamed instead.
    pub(super) missing: Option<&'static str>,
}

impl Error {
    pub(super) fn at(place: Place, message: impl fmt::Display) -> Self {
        <Self as serde::de::Error>::custom(message).or_at(place)
    }

    /// Errors bubble outwards, so the first place they are given is the most exact.
    pub(super) fn or_at(mut self, place: Place) -> Self {
        self.place.get_or_insert(place);
        self
    }

    pub(super) fn unknown(what: &str, found: &str, valid: &[&str]) -> Self {
        let (list, found) = (valid.join(", "), brief(found));
        serde::de::Error::custom(
            match valid.iter().max_by(|a, b| likeness(&found, a).total_cmp(&likeness(&found, b))) {
                Some(near) => {
                    format!("unknown {what} `{}`; did you mean `{near}`? (valid: {list})", found.escape_debug())
                }
                None => format!("unknown {what} `{}`; none is expected here", found.escape_debug()),
            },
        )
    }
}

/// From 0 to 1. Jaro-Winkler favours a shared prefix, and the edit distance catches swapped letters.
pub(super) fn likeness(word: &str, candidate: &str) -> f64 {
    let word = brief(word).to_lowercase();
    f64::midpoint(strsim::jaro_winkler(&word, candidate), strsim::normalized_damerau_levenshtein(&word, candidate))
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(Place { line, column }) = self.place {
            write!(f, "line {line}, column {column}: ")?;
        }
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

impl serde::de::Error for Error {
    fn custom<T: fmt::Display>(message: T) -> Self {
        Self {
            message: without_middle(&message.to_string(), MAX_MESSAGE_BYTES).into_owned(),
            place: None,
            missing: None,
        }
    }

    fn unknown_variant(variant: &str, expected: &'static [&'static str]) -> Self {
        Self::unknown("value", variant, expected)
    }

    /// serde names the range of a number by its Rust type.
    fn invalid_value(_: serde::de::Unexpected<'_>, expected: &dyn serde::de::Expected) -> Self {
        let expected = expected.to_string();
        let (least, kind) = expected.strip_prefix("a nonzero ").map_or((0, &*expected), |kind| (1, kind));
        Self::custom(match kind.strip_prefix('u') {
            Some("8") => format!("expected a whole number from {least} to {}", u8::MAX),
            Some("16") => format!("expected a whole number from {least} to {}", u16::MAX),
            Some("32") => format!("expected a whole number from {least} to {}", u32::MAX),
            Some("64" | "size") => format!("expected a whole number, {least} or more"),
            _ => format!("expected {expected}"),
        })
    }

    fn missing_field(field: &'static str) -> Self {
        Self { missing: Some(field), ..Self::custom(format!("the key `{field}` is missing")) }
    }
}
