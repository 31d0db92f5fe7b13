//! A parser stages what it finds, then adopts or discards all of it: a failure leaves no half-parsed record.

use super::{Failure, Field, Key, Record, Value, Verbatim};

const MAX_FIELDS: usize = 100_000;

/// Where a parser's staged fields begin.
#[derive(Clone, Copy)]
pub(crate) struct Mark(pub(super) usize);

impl<'a> Record<'a> {
    #[inline]
    pub(crate) fn mark(&self) -> Mark {
        Mark(self.fields.len())
    }

    #[inline]
    pub(crate) fn stage(&mut self, key: Key, value: Value<'a>) {
        self.fields.push(Field::new(key, value));
    }

    /// For a parser whose input decides how many fields there are.
    #[inline]
    pub(crate) fn check_room(&self) -> Result<(), Failure> {
        if self.fields.len() < MAX_FIELDS { Ok(()) } else { Err(Failure::new("100,000 fields or more")) }
    }

    pub(crate) fn discard(&mut self, mark: Mark) {
        self.fields.truncate(mark.0);
    }

    /// Sets `_error` for a parser that failed on `field`.
    pub(crate) fn note_unparsed(&mut self, field: Option<Key>, error: impl std::fmt::Display) {
        if self.position(Key::ERROR).is_none() {
            self.state.unparsed = field;
        }
        self.set_error(error);
    }

    /// Takes back the error of an earlier parser on `field`, and removes the field unless it is to be kept.
    #[inline]
    pub(crate) fn note_parsed(&mut self, field: Key, keep: bool) {
        if self.state.unparsed.take_if(|unparsed| *unparsed == field).is_some() {
            self.remove(Key::ERROR);
        }
        if !keep {
            self.remove(field);
            if field == self.state.text_key {
                self.state.text_key = Key::RAW;
            }
        }
    }

    /// Makes the staged fields part of the record. `members` is their JSON text, if they came from an object.
    /// `spared` is a field that, like those from the source, a parsed key must not replace.
    #[inline]
    pub(crate) fn adopt(&mut self, mark: Mark, members: Option<&'a str>, spared: Option<Key>) {
        let end = self.fields.len();
        if let Some(members) = members.filter(|_| end > mark.0) {
            self.state.verbatim = Some(Verbatim { start: mark.0, end, members });
        }
        for at in mark.0..end {
            let key = self.fields[at].key;
            if self.keys.is_reserved(key) || self.position(key).is_some_and(|earlier| earlier < at) {
                self.settle_clash(at, spared);
            } else {
                self.keys.set_hint(key, at);
            }
        }
    }

    #[cold]
    fn settle_clash(&mut self, at: usize, spared: Option<Key>) {
        self.touch(at);
        let mut field = self.fields[at];
        self.fields[at].key = Key::REMOVED;
        let from_source = self.head.fields.iter().any(|own| own.key == field.key && own.value != Value::Text(""));
        if self.keys.is_reserved(field.key) || from_source || spared == Some(field.key) {
            field.key = self.keys.stand_in(field.key);
        }
        let mut place = self.position(field.key).filter(|earlier| *earlier < at).unwrap_or(at);
        self.touch(place);
        // A field's position tells which kept texts it may be from, so it can't take an older one's.
        if place < at && !self.state.kept.is_empty() {
            if self.fields[place].value != field.value {
                self.state.last_replaced = self.state.last_replaced.max(place);
            }
            self.fields[place].key = Key::REMOVED;
            place = at;
        }
        self.fields[place] = field;
        self.keys.set_hint(field.key, place);
    }
}
