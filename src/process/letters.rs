//! Keeps what processors remove or mask out of the dead letters that ship as records.

use std::ops::Range;

use shipq_storage::Letter;

use super::Halt;
use super::redact::{self, MASK, Redact};
use crate::pattern::Pattern;
use crate::record::{FieldPath, Format, Key, Record, Value, unescape_in};

/// What a syslog message tells by its place, with no name before it.
const SYSLOG_PLACES: [&str; 6] = ["hostname", "app_name", "proc_id", "msg_id", "structured_data", "message"];

/// A letter shows no more than the destination that refused it would have.
#[derive(Clone, Default)]
pub(super) struct LetterMasks {
    pub by_destination: Vec<(String, LetterMask)>,
    /// All of those in one, for a destination that has since been renamed or removed.
    pub strictest: LetterMask,
}

impl LetterMasks {
    pub fn of(&mut self, letter: Option<&Letter>) -> &mut LetterMask {
        let is_its_own = |name: &str| letter.is_some_and(|letter| *letter.destination == *name);
        self.by_destination.iter_mut().find(|(name, _)| is_its_own(name)).map_or(&mut self.strictest, |(_, mask)| mask)
    }
}

#[derive(Clone, Default)]
pub(super) struct LetterMask {
    removed: Removed,
    /// Each with whether it works on any text.
    redactions: Vec<(Redact, bool)>,
}

impl LetterMask {
    pub fn add_removed(&mut self, more: Removed) {
        self.removed.names.extend(more.names);
        self.removed.patterns.extend(more.patterns);
        self.removed.is_unlocatable |= more.is_unlocatable;
    }

    pub fn add_redaction(&mut self, config: &redact::Config) {
        self.redactions.push((config.build(), config.works_on_any_text()));
    }

    pub fn apply(&mut self, record: &mut Record<'_>) -> Result<(), Halt<'static>> {
        if self.removed.is_empty() && self.redactions.is_empty() {
            return Ok(());
        }
        let (raw_key, reason_key) = (record.text_key(), record.key("reason"));
        let Some(original) = record.value(raw_key).map(|value| record.text_of(value)) else { return Ok(()) };
        let mut raw = self.removed.masked_in(record, original);
        for (Redact { mask, .. }, works_on_any_text) in &mut self.redactions {
            raw = if *works_on_any_text { redacted(mask, record, raw) } else { MASK };
            if *works_on_any_text {
                // A reason may quote a value, as a server's reply does.
                record.edit_key(reason_key, |record, old| {
                    Some(mask.text(record, record.text_of(old)).map_or(old, Value::Text))
                });
            }
        }
        if raw != original {
            record.set_text(raw_key, Value::Text(raw));
        }
        self.apply_to_origin(record);
        // Every mask must be finished, or it would fail the next letter.
        self.redactions.iter_mut().filter_map(|(redact, _)| redact.mask.finish().err()).last().map_or(Ok(()), Err)
    }

    /// The fields that the source added, such as `peer`, come with a letter too.
    fn apply_to_origin(&mut self, record: &mut Record<'_>) {
        for (name, value) in &record.origin().fields {
            let key = record.key(name);
            // Otherwise one of the letter's own fields has that name.
            if record.value(key) != Some(Value::Text(value)) {
                continue;
            }
            if !Key::is_system_name(name) && self.removed.hides(name) {
                record.remove(key);
                continue;
            }
            let covering = self.redactions.iter_mut().filter(|(redact, _)| redact.covers(key, name));
            let masked = covering.fold(&**value, |text, (redact, _)| redact.mask.text(record, text).unwrap_or(text));
            if masked != value {
                record.set(key, Value::Text(masked));
            }
        }
    }
}

/// The pattern is written for a field's text. If escapes make it match differently in `raw`, all of that is masked.
fn redacted<'a>(mask: &mut redact::Mask, record: &Record<'a>, raw: &'a str) -> &'a str {
    let mut apply = |text| mask.text(record, text).unwrap_or(text);
    let (masked, plain) = (apply(raw), |text| unescape_in(text, record.arena()));
    if !raw.contains('\\') || apply(plain(raw)) == plain(masked) { masked } else { MASK }
}

/// The fields that processors remove. A letter's text may not parse, so a value is found by the name before it.
#[derive(Clone, Default)]
pub(super) struct Removed {
    names: Vec<String>,
    patterns: Vec<Pattern>,
    /// Some value can't be found that way.
    is_unlocatable: bool,
}

impl Removed {
    pub fn add_field(&mut self, path: &FieldPath) {
        let name = path.last_name();
        self.is_unlocatable |= !name.chars().all(is_in_word);
        self.names.push(name.to_owned());
    }

    pub fn add_pattern(&mut self, pattern: &Pattern) {
        self.patterns.push(pattern.clone());
    }

    pub fn mask_everything(&mut self) {
        self.is_unlocatable = true;
    }

    pub fn is_empty(&self) -> bool {
        self.names.is_empty() && self.patterns.is_empty() && !self.is_unlocatable
    }

    pub fn hides(&self, word: &str) -> bool {
        self.names.iter().any(|name| word.split('.').any(|part| part.eq_ignore_ascii_case(name)))
            || self.patterns.iter().any(|pattern| pattern.is_match(word))
    }

    fn masked_in<'a>(&self, record: &Record<'a>, text: &'a str) -> &'a str {
        let is_syslog = matches!(Format::from_code(record.origin().format), Some(Format::Syslog { .. }));
        if self.is_unlocatable || (is_syslog && SYSLOG_PLACES.iter().any(|name| self.hides(name))) {
            return MASK;
        }
        let (mut out, mut done) = (record.string(0), 0);
        while let Some(hidden) = self.next_value(text, done) {
            out.push_str(&text[done..hidden.start]);
            out.push_str(if text[hidden.start..].starts_with('"') { "\"***\"" } else { MASK });
            done = hidden.end;
        }
        if done == 0 {
            return text;
        }
        out.push_str(&text[done..]);
        out.into_bump_str()
    }

    /// Where nothing tells the start or the end of a value, it is all the rest.
    fn next_value(&self, text: &str, from: usize) -> Option<Range<usize>> {
        let at = self.end_of_next_name(text, from)?;
        let after_name = text[at..].trim_start_matches(['"', '\'']).trim_start();
        let Some(value) = after_name.strip_prefix([':', '=']).map(str::trim_start) else {
            return Some(at..text.len());
        };
        let start = text.len() - value.len();
        let end = start + value_len(value, after_name.starts_with(':'));
        // The name may have been a word in another string. Then quotes are misread, and the real name is swallowed.
        let is_unclear = self.end_of_next_name(text, start).is_some_and(|next| next <= end);
        Some(start..if is_unclear { text.len() } else { end })
    }

    fn end_of_next_name(&self, text: &str, mut at: usize) -> Option<usize> {
        loop {
            let start = at + text[at..].find(is_in_word)?;
            at = start + text[start..].find(|c| !is_in_word(c))?;
            if self.hides(&text[start..at]) {
                return Some(at);
            }
        }
    }
}

fn is_in_word(c: char) -> bool {
    c.is_alphanumeric() || "_-.@/".contains(c)
}

/// Up to the first separator outside quotes and brackets. Those that are left open run to the end.
fn value_len(text: &str, is_json: bool) -> usize {
    let (mut quote, mut depth, mut is_escaped) = (None, 0usize, false);
    for (at, byte) in text.bytes().enumerate() {
        match (quote, byte) {
            _ if std::mem::take(&mut is_escaped) => {}
            (Some(_), b'\\') => is_escaped = true,
            // Text that was escaped a second time has quotes that can't be told apart.
            (None, b'\\') => break,
            (Some(open), _) => quote = quote.filter(|_| byte != open),
            (None, b'"' | b'\'') => quote = Some(byte),
            (None, b'{' | b'[') => depth += 1,
            (None, b'}' | b']') if depth > 0 => depth -= 1,
            (None, b',' | b'}') if depth == 0 && is_json => return at,
            (None, b' ' | b'\t' | b'\n') if depth == 0 && !is_json => return at,
            _ => {}
        }
    }
    text.len()
}
