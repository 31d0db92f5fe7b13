//! The `redact` processor.

use std::cmp::Reverse;

use bumpalo::collections::{String as ArenaString, Vec as ArenaVec};
use schemars::JsonSchema;
use serde::Deserialize;

use super::Halt;
use super::original::{Originals, Replacement};
use crate::pattern::{GaveUp, Groups, Pattern};
use crate::record::{FieldPath, Key, Record, Root, Value, json};

pub(super) const MASK: &str = "***";

#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(rename = "RedactOptions")]
struct Options {
    /// Where to look, nested values included. Default: `_raw` and every parsed or added field.
    fields: Vec<FieldPath>,
    /// What to mask. Default: the whole of each field.
    pattern: Option<Pattern>,
    /// What to put there; `$1` to `$9` keep groups of the pattern. Default: `***`.
    with: Option<String>,
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(try_from = "Options")]
#[schemars(rename = "Redact")]
pub(super) struct Config(Options);

impl TryFrom<Options> for Config {
    type Error = &'static str;

    fn try_from(options: Options) -> Result<Self, Self::Error> {
        if options.fields.is_empty() && options.pattern.is_none() {
            Err("give `fields`, `pattern` or both")
        } else {
            Ok(Self(options))
        }
    }
}

impl Config {
    pub fn build(&self) -> Redact {
        let Options { fields, pattern, with } = self.0.clone();
        let pattern = pattern.map(|pattern| (pattern.groups(), pattern));
        Redact { fields, mask: Mask { pattern, with: with.unwrap_or_else(|| MASK.into()), gave_up: false } }
    }

    /// A pattern that relies on where a field starts or ends would miss in the text around the field.
    pub fn works_on_any_text(&self) -> bool {
        self.0.pattern.as_ref().is_some_and(|pattern| !pattern.has_anchor())
    }
}

#[derive(Clone)]
pub(super) struct Redact {
    fields: Vec<FieldPath>,
    pub mask: Mask,
}

#[derive(Clone)]
pub(super) struct Mask {
    pattern: Option<(Groups, Pattern)>,
    with: String,
    gave_up: bool,
}

impl Redact {
    pub fn apply(&mut self, record: &mut Record<'_>) -> Result<(), Halt<'static>> {
        let mut targets = targets(&self.fields, record);
        let (kept, mut originals) = (record.kept(), Originals::of(record));
        if !kept.is_empty() {
            // A kept text comes after the fields from it, so that they can still be found in it.
            targets.sort_unstable_by_key(|(key, _)| Reverse(record.position(*key)));
        }
        for root in targets {
            let at = record.position(root.0);
            if kept.iter().any(|kept| Some(kept.at) == at) {
                originals.store(record);
            }
            record.edit_root(root, |record, value| Some(self.mask.value(record, value, at, &mut originals)));
        }
        originals.store(record);
        self.mask.finish()
    }

    /// Whether it looks at this top-level field.
    pub fn covers(&self, key: Key, name: &str) -> bool {
        if self.fields.is_empty() { is_content(key) } else { self.fields.iter().any(|path| path.as_str() == name) }
    }
}

fn targets<'t, 'a: 't>(fields: &'t [FieldPath], record: &Record<'a>) -> ArenaVec<'t, Root<'t>> {
    let mut targets = ArenaVec::with_capacity_in(fields.len(), record.arena());
    fields.iter().for_each(|path| targets.extend(record.roots(path)));
    if fields.is_empty() {
        targets.extend(record.entries().map(|field| (field.key(), None)).filter(|(key, _)| is_content(*key)));
    }
    targets
}

fn is_content(key: Key) -> bool {
    !key.is_system() || key == Key::RAW
}

impl Mask {
    /// `at` is the position of the field that has the value.
    fn value<'a>(
        &mut self,
        record: &Record<'a>,
        old: Value<'a>,
        at: Option<usize>,
        originals: &mut Originals<'a>,
    ) -> Value<'a> {
        match old {
            Value::Null => old,
            Value::Json(nested) if self.pattern.is_some() => {
                let mut mask = |leaf| Some(self.value(record, leaf, at, originals));
                Value::Json(json::edit_leaves(nested, record.arena(), &mut mask))
            }
            _ => {
                let Some(new) = self.text(record, record.text_of(old)) else { return old };
                originals.replace(record, at, Replacement { name: "", old, new, whole: &self.with });
                Value::Text(new)
            }
        }
    }

    /// Ends the work on one record, which must not ship if the pattern gave up on any of it.
    pub fn finish(&mut self) -> Result<(), Halt<'static>> {
        if std::mem::take(&mut self.gave_up) { Err(GaveUp.into()) } else { Ok(()) }
    }

    /// `None` if there is nothing to mask.
    pub fn text<'a>(&mut self, record: &Record<'a>, text: &str) -> Option<&'a str> {
        let Some((groups, pattern)) = &mut self.pattern else { return Some(record.arena().alloc_str(&self.with)) };
        if self.gave_up {
            return None;
        }
        let (mut out, mut done) = (record.string(0), 0);
        let group_count = pattern.group_names().len();
        let result = pattern.each_match(text, groups, |groups| {
            let Some(found) = groups.range(0).filter(|found| found.start >= done) else { return };
            out.push_str(&text[done..found.start]);
            expand(&self.with, |group| (group < group_count).then(|| groups.get(text, group).unwrap_or("")), &mut out);
            done = found.end;
        });
        self.gave_up |= result.is_err();
        (done > 0).then(|| {
            out.push_str(&text[done..]);
            out.into_bump_str()
        })
    }
}

fn expand<'t>(mut with: &str, group: impl Fn(usize) -> Option<&'t str>, out: &mut ArenaString<'_>) {
    while let Some((before, after)) = with.split_once('$') {
        let kept = after.get(..1).and_then(|digit| digit.parse().ok()).filter(|number| *number > 0).and_then(&group);
        out.push_str(before);
        out.push_str(kept.unwrap_or("$"));
        with = &after[usize::from(kept.is_some())..];
    }
    out.push_str(with);
}
