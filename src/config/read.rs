//! A serde deserializer over the YAML tree.
//!
//! serde buffers the content of tagged enums and flattened structs, which loses both places and unknown keys. This
//! reader and [`super::mapping`] do those two jobs themselves, so that every error has a line.

use std::hash::{DefaultHasher, Hasher};
use std::path::Path;

use serde::de::value::{StrDeserializer, U64Deserializer};
use serde::de::{self, DeserializeSeed, Error as _, Visitor};

use super::error::Error;
use super::mapping::{Entries, Mapping};
use super::yaml::{Content, Node, Written};
use crate::string_type::brief;

/// Tuple-struct names by which the types in [`super::types`] ask for more than their text.
pub const BOTH: &str = "$both";
pub const ANCHORED: &str = "$anchored";
pub const TRACKED: &str = "$tracked";

#[derive(Clone, Copy)]
pub struct Reader<'a> {
    pub node: &'a Node,
    /// The folder that relative paths start at.
    pub base: &'a Path,
}

impl<'a> Reader<'a> {
    pub fn read<'de, S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value, Error> {
        seed.deserialize(self).map_err(|error| error.or_at(self.node.place))
    }

    fn expected(self, wanted: &str) -> Error {
        Error::custom(match &self.node.content {
            _ if self.node.is_null() => format!("expected {wanted}, found nothing"),
            Content::Scalar { written: Written::Expanded, .. } => format!("expected {wanted} from the environment"),
            // It could be a URL or a pair with a password in it.
            Content::Scalar { text, .. } if text.contains([':', '=', '@']) => format!("expected {wanted}, found text"),
            Content::Scalar { text, .. } => format!("expected {wanted}, found `{}`", brief(text).escape_debug()),
            Content::List(_) => format!("expected {wanted}, found a list (quote text that starts with `[`)"),
            Content::Map(_) => format!("expected {wanted}, found a mapping (quote text that starts with `{{`)"),
        })
    }

    pub fn text(self, wanted: &str) -> Result<&'a str, Error> {
        match &self.node.content {
            Content::Scalar { text, .. } if !self.node.is_null() => Ok(text),
            _ => Err(self.expected(wanted)),
        }
    }

    fn parsed<T: std::str::FromStr>(self, wanted: &str) -> Result<T, Error> {
        self.text(wanted)?.trim().parse().map_err(|_| self.expected(wanted))
    }

    fn mapping(self) -> Result<Mapping<'a>, Error> {
        match &self.node.content {
            Content::Map(entries) => Ok(Mapping::new(entries, self.base)),
            _ if self.node.is_null() => Ok(Mapping::new(&[], self.base)),
            // Not repeated: it could be the secret that belongs inside, as in `sasl: PASSWORD`.
            Content::Scalar { .. } => Err(Error::custom("expected a mapping of keys to values, found text")),
            Content::List(_) => Err(self.expected("a mapping of keys to values")),
        }
    }
}

macro_rules! numbers {
    ($wanted:literal, $visit:ident: $($method:ident)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
            visitor.$visit(self.parsed($wanted)?)
        }
    )*};
}

macro_rules! texts {
    ($($method:ident)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
            visitor.visit_str(self.text("text")?)
        }
    )*};
}

impl<'de> de::Deserializer<'de> for Reader<'_> {
    type Error = Error;

    numbers!("a whole number, 0 or more", visit_u64: deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64);
    numbers!("a whole number", visit_i64: deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64);
    numbers!("a number", visit_f64: deserialize_f32 deserialize_f64);
    texts!(deserialize_char deserialize_str deserialize_string deserialize_identifier);
    serde::forward_to_deserialize_any!(bytes byte_buf unit unit_struct tuple ignored_any);

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match &self.node.content {
            _ if self.node.is_null() => visitor.visit_unit(),
            Content::Scalar { text, written: Written::Plain } => {
                match (text.parse(), text.parse(), text.parse::<f64>()) {
                    (Ok(flag), _, _) => visitor.visit_bool(flag),
                    (_, Ok(whole), _) => visitor.visit_i64(whole),
                    (_, _, Ok(number)) if number.is_finite() => visitor.visit_f64(number),
                    _ => visitor.visit_str(text),
                }
            }
            Content::Scalar { text, .. } => visitor.visit_str(text),
            Content::List(_) => self.deserialize_seq(visitor),
            Content::Map(entries) => visitor.visit_map(Entries::new(entries.iter().collect(), self.base)),
        }
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.text("true or false")?.to_ascii_lowercase().as_str() {
            "true" | "yes" | "on" => visitor.visit_bool(true),
            "false" | "no" | "off" => visitor.visit_bool(false),
            _ => Err(self.expected("true or false")),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        if self.node.is_null() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &'static str, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self)
    }

    /// A lone value is a list of one.
    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let items = match &self.node.content {
            Content::List(items) => items.as_slice(),
            _ if self.node.is_null() => &[],
            _ => std::slice::from_ref(self.node),
        };
        visitor.visit_seq(Items { items: items.iter(), base: self.base })
    }

    fn deserialize_tuple_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        len: usize,
        visitor: V,
    ) -> Result<V::Value, Error> {
        match name {
            BOTH => self.mapping()?.deserialize_tuple_struct(name, len, visitor),
            ANCHORED => {
                let base = self.base.to_str().ok_or_else(|| Error::custom("the config's folder name is not UTF-8"))?;
                visitor.visit_seq(Prefixed { first: Some(StrDeserializer::new(base)), second: Some(self) })
            }
            TRACKED => {
                let mut hasher = DefaultHasher::new();
                self.node.digest(self.base, &mut hasher);
                visitor.visit_seq(Prefixed { first: Some(U64Deserializer::new(hasher.finish())), second: Some(self) })
            }
            _ => self.deserialize_seq(visitor),
        }
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.mapping()?.deserialize_any(visitor)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.mapping()?.deserialize_struct(name, fields, visitor)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        name: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        match &self.node.content {
            Content::Map(_) => self.mapping()?.deserialize_enum(name, variants, visitor),
            _ => Mapping::new(&[], self.base).into_variant(self, "value", variants, visitor),
        }
    }
}

struct Items<'a> {
    items: std::slice::Iter<'a, Node>,
    base: &'a Path,
}

impl<'de> de::SeqAccess<'de> for Items<'_> {
    type Error = Error;

    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Error> {
        self.items.next().map(|node| Reader { node, base: self.base }.read(seed)).transpose()
    }
}

/// A sequence of two values, each from a deserializer of its own.
pub struct Prefixed<A, B> {
    pub first: Option<A>,
    pub second: Option<B>,
}

impl<'de, A, B> de::SeqAccess<'de> for Prefixed<A, B>
where
    A: de::Deserializer<'de, Error = Error>,
    B: de::Deserializer<'de, Error = Error>,
{
    type Error = Error;

    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Error> {
        match self.first.take() {
            Some(first) => seed.deserialize(first).map(Some),
            None => self.second.take().map(|second| seed.deserialize(second)).transpose(),
        }
    }
}
