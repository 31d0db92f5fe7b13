//! Keeps what is masked or removed of a field out of the kept text that it was parsed from.

use std::cmp::Reverse;
use std::ops::Range;

use bumpalo::collections::Vec as ArenaVec;

use super::redact::MASK;
use crate::record::{FieldPath, Kept, Record, Value};

/// These bound the work on one text. Past either, it is masked whole.
const MAX_SEARCHES: usize = 16;
const MAX_CUTS: usize = 1024;

/// Masks the top-level fields that `is_hidden` names, and the nested ones of `paths`.
#[inline]
pub(super) fn conceal(record: &mut Record<'_>, paths: &[FieldPath], is_hidden: impl Fn(&str) -> bool) {
    if record.kept().is_empty() {
        return;
    }
    let mut originals = Originals::of(record);
    for (key, value) in record.fields().filter(|(key, _)| !key.is_system() && is_hidden(record.name(*key))) {
        originals.hide(record, record.position(key), record.name(key), value);
    }
    for path in paths {
        let nested = record.roots(path).filter(|(_, inside)| inside.is_some());
        for root in ArenaVec::from_iter_in(nested, record.arena()) {
            let at = record.position(root.0);
            record.edit_root(root, |record, value| {
                originals.hide(record, at, path.last_name(), value);
                Some(value)
            });
        }
    }
    originals.store(record);
}

/// What stands in for a field's value in the texts that spell it out.
#[derive(Clone, Copy)]
pub(super) struct Replacement<'r, 'a> {
    /// Where this stands before the value, the same text elsewhere is another field's, and stays. It may be empty.
    pub name: &'r str,
    pub old: Value<'a>,
    pub new: &'a str,
    /// What a whole text becomes if the value can't be found in it.
    pub whole: &'r str,
}

/// A record's kept texts. All values are found before any is replaced, because one may be a part of another.
pub(super) struct Originals<'a>(ArenaVec<'a, Original<'a>>);

struct Original<'a> {
    kept: Kept<'a>,
    text: &'a str,
    searches: usize,
    cuts: ArenaVec<'a, (Range<usize>, &'a str)>,
    whole: Option<&'a str>,
}

impl<'a> Originals<'a> {
    #[inline]
    pub fn of(record: &Record<'a>) -> Self {
        let original = |kept: &Kept<'a>| {
            let (text, cuts) = (record.kept_text(kept)?, ArenaVec::new_in(record.arena()));
            Some(Original { kept: *kept, text, searches: 0, cuts, whole: None })
        };
        Self(ArenaVec::from_iter_in(record.kept().iter().filter_map(original), record.arena()))
    }

    fn hide(&mut self, record: &Record<'a>, at: Option<usize>, name: &str, old: Value<'a>) {
        if old != Value::Null {
            self.replace(record, at, Replacement { name, old, new: MASK, whole: MASK });
        }
    }

    /// `at` is the position of the field that has the value.
    #[inline]
    pub fn replace(&mut self, record: &Record<'a>, at: Option<usize>, replacement: Replacement<'_, 'a>) {
        for original in self.0.iter_mut().filter(|original| at >= Some(original.kept.first_field)) {
            if original.whole.is_none() && !original.cut(record, replacement) {
                original.whole = Some(record.arena().alloc_str(replacement.whole));
            }
        }
    }

    /// Puts the replacements so far into the record.
    #[inline]
    pub fn store(&mut self, record: &mut Record<'a>) {
        for original in self.0.iter_mut().filter(|original| original.whole.is_some() || !original.cuts.is_empty()) {
            original.text = original.whole.unwrap_or_else(|| original.with_cuts(record));
            original.cuts.clear();
            record.set_kept_text(&original.kept, original.text);
        }
    }
}

impl<'a> Original<'a> {
    /// Notes where the value is. `false` if it may be in the text and can't be found.
    fn cut(&mut self, record: &Record<'a>, Replacement { name, old, new, .. }: Replacement<'_, 'a>) -> bool {
        let (text, parsed, spelled) = (self.text, self.kept.parsed, record.text_of(old));
        if record.has_lost_value(&self.kept) {
            return false;
        }
        if spelled.is_empty() {
            return true;
        }
        self.searches += 1;
        if self.searches > MAX_SEARCHES {
            return false;
        }
        let places = || text.match_indices(spelled).map(|(at, _)| at);
        let is_named = |at: usize| name.is_empty() || follows_name(&text[..at], name);
        let any_named = places().any(is_named);
        // Among escapes, a match with no name before it may be chance.
        if any_named || (text.contains(spelled) && !parsed.contains('\\')) {
            let places = places().filter(|at| !any_named || is_named(*at)).take(MAX_CUTS + 1);
            self.cuts.extend(places.map(|at| (at..at + spelled.len(), new)));
            return self.cuts.len() <= MAX_CUTS;
        }
        // It came from elsewhere, unless escapes, a conversion or an earlier mask have changed its spelling.
        let is_plain = matches!(old, Value::Text(_)) && !parsed.contains('\\') && !parsed.contains("\"\"");
        is_plain && !parsed.contains(spelled)
    }

    fn with_cuts(&mut self, record: &Record<'a>) -> &'a str {
        self.cuts.sort_unstable_by_key(|(place, _)| (place.start, Reverse(place.end)));
        let (mut out, mut done) = (record.string(self.text.len()), 0);
        for (place, new) in &self.cuts {
            if place.end > done {
                out.push_str(&self.text[done..place.start.max(done)]);
                out.push_str(new);
                done = place.end;
            }
        }
        out.push_str(&self.text[done..]);
        out.into_bump_str()
    }
}

/// Whether `before` ends as `name=` or `"name": "` does.
fn follows_name(before: &str, name: &str) -> bool {
    let rest = before.strip_suffix('"').unwrap_or(before);
    let rest = rest.strip_suffix(' ').unwrap_or(rest).strip_suffix([':', '=']);
    let rest = rest.and_then(|rest| rest.strip_suffix('"').unwrap_or(rest).strip_suffix(name));
    rest.is_some_and(|rest| rest.is_empty() || rest.ends_with(['"', ' ']))
}
