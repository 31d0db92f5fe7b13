//! Shares the keys of one YAML mapping among the structs and enums that read it, and refuses those left over.

use std::cell::RefCell;
use std::path::Path;
use std::rc::Rc;

use serde::de::value::StrDeserializer;
use serde::de::{self, DeserializeSeed, Deserializer as _, Error as _, Visitor};

use super::error::{Error, likeness};
use super::read::{Prefixed, Reader};
use super::yaml::Entry;
use crate::string_type::brief;

/// How alike a stray key must be to a missing one to count as its misspelling.
const MISSPELLING: f64 = 0.7;

#[derive(Clone)]
pub struct Mapping<'a> {
    keys: Rc<RefCell<Keys<'a>>>,
    base: &'a Path,
    /// Whether no other reader follows, so that what this one leaves is unknown.
    last: bool,
}

struct Keys<'a> {
    unread: Vec<&'a Entry>,
    valid: Vec<&'static str>,
}

impl<'a> Mapping<'a> {
    pub fn new(entries: &'a [Entry], base: &'a Path) -> Self {
        let keys = Keys { unread: entries.iter().collect(), valid: Vec::new() };
        Self { keys: Rc::new(RefCell::new(keys)), base, last: true }
    }

    fn take(&self, names: &[&'static str]) -> Vec<&'a Entry> {
        let mut keys = self.keys.borrow_mut();
        keys.valid.extend(names);
        keys.unread.extract_if(.., |entry| names.contains(&entry.key.as_str())).collect()
    }

    fn refuse_leftovers(&self) -> Result<(), Error> {
        let keys = self.keys.borrow();
        // Keys that start with `x-` are a place to keep YAML anchors.
        match keys.unread.iter().find(|entry| self.last && !entry.key.starts_with("x-")) {
            Some(entry) => Err(Error::unknown("key", &entry.key, &keys.valid).or_at(entry.place)),
            None => Ok(()),
        }
    }

    fn blame_misspelling(&self, error: Error) -> Error {
        let (Some(missing), None) = (error.missing, error.place) else { return error };
        match self.keys.borrow().unread.iter().find(|entry| likeness(&entry.key, missing) > MISSPELLING) {
            Some(entry) => Error::unknown("key", &entry.key, &[missing]).or_at(entry.place),
            None => error,
        }
    }

    /// Reads the variant that `name` names, in any letter case, with this mapping as its content.
    pub fn into_variant<'de, V: Visitor<'de>>(
        self,
        name: Reader<'a>,
        what: &str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        let placed = |error: Error| error.or_at(name.node.place);
        let text = name.text(&format!("one of {}", variants.join(", "))).map_err(placed)?;
        let variant = variants.iter().find(|variant| variant.eq_ignore_ascii_case(text));
        let variant = variant.ok_or_else(|| placed(Error::unknown(what, text, variants)))?;
        visitor.visit_enum(Variant { name: variant, content: self })
    }
}

impl<'de> de::Deserializer<'de> for Mapping<'_> {
    type Error = Error;

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option seq tuple map identifier
        ignored_any
    }

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let entries = std::mem::take(&mut self.keys.borrow_mut().unread);
        visitor.visit_map(Entries::new(entries, self.base))
    }

    fn deserialize_unit<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.refuse_leftovers()?;
        visitor.visit_unit()
    }

    fn deserialize_unit_struct<V: Visitor<'de>>(self, _: &'static str, visitor: V) -> Result<V::Value, Error> {
        self.deserialize_unit(visitor)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &'static str, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_tuple_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        _: usize,
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_seq(Prefixed { first: Some(Self { last: false, ..self.clone() }), second: Some(self) })
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        let entries = self.take(fields);
        self.refuse_leftovers()?;
        visitor.visit_map(Entries::new(entries, self.base)).map_err(|error| self.blame_misspelling(error))
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        let Some(tag) = self.take(&["type"]).pop() else {
            let message = format!("the key `type` is missing (one of {})", variants.join(", "));
            return Err(self.blame_misspelling(Error { missing: Some("type"), ..Error::custom(message) }));
        };
        let name = Reader { node: &tag.value, base: self.base };
        self.into_variant(name, "type", variants, visitor)
    }
}

struct Variant<'a> {
    name: &'static str,
    content: Mapping<'a>,
}

impl<'de, 'a> de::EnumAccess<'de> for Variant<'a> {
    type Error = Error;
    type Variant = Mapping<'a>;

    fn variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<(S::Value, Mapping<'a>), Error> {
        Ok((seed.deserialize(StrDeserializer::<Error>::new(self.name))?, self.content))
    }
}

impl<'de> de::VariantAccess<'de> for Mapping<'_> {
    type Error = Error;

    fn unit_variant(self) -> Result<(), Error> {
        self.refuse_leftovers()
    }

    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value, Error> {
        seed.deserialize(self)
    }

    fn tuple_variant<V: Visitor<'de>>(self, len: usize, visitor: V) -> Result<V::Value, Error> {
        self.deserialize_tuple_struct("", len, visitor)
    }

    fn struct_variant<V: Visitor<'de>>(self, fields: &'static [&'static str], visitor: V) -> Result<V::Value, Error> {
        self.deserialize_struct("", fields, visitor)
    }
}

pub struct Entries<'a> {
    entries: std::vec::IntoIter<&'a Entry>,
    current: Option<&'a Entry>,
    base: &'a Path,
}

impl<'a> Entries<'a> {
    pub fn new(entries: Vec<&'a Entry>, base: &'a Path) -> Self {
        Self { entries: entries.into_iter(), current: None, base }
    }
}

impl<'de> de::MapAccess<'de> for Entries<'_> {
    type Error = Error;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Error> {
        self.current = self.entries.next();
        let Some(entry) = self.current else { return Ok(None) };
        seed.deserialize(StrDeserializer::<Error>::new(&entry.key)).map(Some).map_err(|error| error.or_at(entry.place))
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Error> {
        let entry = self.current.take().ok_or_else(|| Error::custom("a value without a key"))?;
        seed.deserialize(Reader { node: &entry.value, base: self.base }).map_err(|error| match error.place {
            Some(_) => error,
            None => Error::at(entry.value.place, format!("{}: {}", brief(&entry.key).escape_debug(), error.message)),
        })
    }
}
