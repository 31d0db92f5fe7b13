//! The texts that parsers were told to keep, which spell out the fields parsed from them.

use bumpalo::collections::Vec as ArenaVec;

use super::stage::Mark;
use super::{Key, Record, Value, json};

#[derive(Clone, Copy)]
pub(crate) struct Kept<'a> {
    /// The position of the field that holds the text, and the path to it inside that field.
    pub at: usize,
    inside: Option<&'a str>,
    /// Fields before this position were there first, so they are not from the text.
    pub first_field: usize,
    /// The text as it was parsed.
    pub parsed: &'a str,
}

impl<'a> Record<'a> {
    /// Notes that the fields from `mark` on are parsed from `text`, which stays in the field `key`.
    pub(crate) fn keep(&mut self, key: Key, inside: Option<&str>, text: &'a str, mark: Mark) {
        let Some(at) = self.position(key) else { return };
        if !self.state.kept.iter().any(|kept| (kept.at, kept.inside) == (at, inside)) {
            let inside = inside.map(|path| &*self.arena.alloc_str(path));
            let all = self.state.kept.iter().copied().chain([Kept { at, inside, first_field: mark.0, parsed: text }]);
            self.state.kept = ArenaVec::from_iter_in(all, self.arena).into_bump_slice();
        }
    }

    #[inline]
    pub(crate) fn kept(&self) -> &'a [Kept<'a>] {
        self.state.kept
    }

    /// The text as it is now, unless it has been removed.
    pub(crate) fn kept_text(&self, kept: &Kept<'a>) -> Option<&'a str> {
        let field = Some(self.fields[kept.at]).filter(|field| field.key != Key::REMOVED)?;
        let value = match kept.inside {
            Some(path) => json::find(field.nested()?, path, self.arena)?,
            None => field.value(self.arena),
        };
        Some(self.text_of(value))
    }

    pub(crate) fn set_kept_text(&mut self, kept: &Kept<'a>, text: &'a str) {
        self.edit_root((self.fields[kept.at].key, kept.inside), |_, _| Some(Value::Text(text)));
    }

    /// Whether the text has a value that a later one with the same key has replaced, so that no field tells it.
    pub(crate) fn has_lost_value(&self, kept: &Kept<'a>) -> bool {
        self.state.last_replaced >= kept.first_field
    }
}
