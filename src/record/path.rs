//! Naming a field, nested ones too, and reaching it in a record.

use std::str::FromStr;

use super::keys::hash_name;
use super::{Field, Key, Record, Value, json};
use crate::string_type::string_type;

/// What templates and expressions can name although it is in no record.
#[derive(Debug, Clone, Default)]
pub struct Ambient {
    /// `_labels.NAME`. Of two with one name, the later holds.
    pub labels: Vec<(String, String)>,
    /// `_host_ip`.
    pub host_ip: String,
}

/// A field's name. `a.b` is the key `a.b` if there is one, or else `b` inside `a`; `a.0` indexes an array.
#[derive(Clone)]
pub struct FieldPath {
    text: String,
    /// The length and hash of each prefix that may be a top-level key, longest first.
    prefixes: Vec<(usize, u64)>,
    ambient: bool,
}

string_type!(FieldPath, "A field's name; `a.b` reaches into nested JSON.");

/// A top-level field, and the path that goes on inside it.
pub(crate) type Root<'p> = (Key, Option<&'p str>);

const LABELS: &str = "_labels.";
const HOST_IP: &str = "_host_ip";

impl FieldPath {
    pub fn new(text: &str) -> Self {
        let ends = std::iter::once(text.len()).chain(text.rmatch_indices('.').map(|(at, _)| at));
        let prefixes = ends.map(|end| (end, hash_name(&text[..end]))).collect();
        Self { text: text.to_owned(), prefixes, ambient: text == HOST_IP || text.starts_with(LABELS) }
    }

    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// The key that is spelled out next to the value of `a.b` or `a.b.0`.
    pub(crate) fn last_name(&self) -> &str {
        self.text.rsplit('.').find(|name| !name.bytes().all(|byte| byte.is_ascii_digit())).unwrap_or(&self.text)
    }
}

impl FromStr for FieldPath {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        anyhow::ensure!(!text.is_empty(), "a field name can't be empty");
        Ok(Self::new(text))
    }
}

impl Ambient {
    pub fn get(&self, path: &FieldPath) -> Option<&str> {
        match path.text.strip_prefix(LABELS) {
            Some(label) => self.labels.iter().rev().find(|(name, _)| name == label).map(|(_, value)| value.as_str()),
            None => (path.text == HOST_IP && !self.host_ip.is_empty()).then_some(&self.host_ip),
        }
    }
}

impl<'a> Record<'a> {
    #[inline]
    pub fn get(&self, path: &FieldPath) -> Option<Value<'a>> {
        if path.ambient {
            return self.ambient.get(path).map(Value::Text);
        }
        path.prefixes.iter().find_map(|&prefix| match self.root(path, prefix)? {
            (field, None) => Some(field.value(self.arena)),
            (field, Some(rest)) => json::find(field.nested()?, rest, self.arena),
        })
    }

    /// The top-level field that `path` names as a whole.
    #[inline]
    pub(crate) fn key_of(&self, path: &FieldPath) -> Option<Key> {
        self.root(path, path.prefixes[0]).map(|(field, _)| field.key)
    }

    /// Each top-level field in which `path` may start.
    #[inline]
    pub(crate) fn roots<'p>(&self, path: &'p FieldPath) -> impl Iterator<Item = Root<'p>> {
        path.prefixes.iter().filter_map(move |&prefix| self.root(path, prefix)).map(|(field, rest)| (field.key, rest))
    }

    /// Replaces every value that `path` may mean with what `change` makes of it; `None` removes it.
    pub(crate) fn edit(&mut self, path: &FieldPath, mut change: impl FnMut(&Self, Value<'a>) -> Option<Value<'a>>) {
        for &prefix in &path.prefixes {
            if let Some((field, rest)) = self.root(path, prefix) {
                self.edit_root((field.key, rest), &mut change);
            }
        }
    }

    /// Like [`Self::edit`], in one of the path's roots.
    #[inline]
    pub(crate) fn edit_root(
        &mut self,
        (key, rest): Root<'_>,
        mut change: impl FnMut(&Self, Value<'a>) -> Option<Value<'a>>,
    ) {
        self.edit_key(key, |record, old| match (rest, old) {
            (None, _) => change(record, old),
            (Some(rest), Value::Json(text)) => {
                Some(Value::Json(json::edit(text, rest, record.arena, &mut |value| change(record, value))))
            }
            (Some(_), _) => Some(old),
        });
    }

    /// Like [`Self::edit`], for a top-level field. One that keeps its value keeps its spelling.
    #[inline]
    pub(crate) fn edit_key(&mut self, key: Key, change: impl FnOnce(&Self, Value<'a>) -> Option<Value<'a>>) {
        let Some(old) = self.value(key) else { return };
        match change(self, old) {
            Some(new) if new == old => {}
            Some(new) => self.set(key, new),
            None => self.remove(key),
        }
    }

    /// The top-level field named by a prefix of `path`, and what is left of the path after it.
    #[inline]
    fn root<'p>(&self, path: &'p FieldPath, (len, hash): (usize, u64)) -> Option<(Field<'a>, Option<&'p str>)> {
        let at = self.position(self.keys.find(&path.text[..len], hash)?)?;
        Some((self.fields[at], path.text.get(len + 1..)))
    }
}
