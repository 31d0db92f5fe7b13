//! `add_fields`, `rename_fields`, `drop_fields` and `keep_fields`.

use schemars::JsonSchema;
use serde::Deserialize;

use super::letters::Removed;
use super::{Halt, original};
use crate::config::Map;
use crate::pattern::Pattern;
use crate::record::{FieldPath, Key, KeyCache, Keys, Record, Value, json};
use crate::template::{Escape, Template};

/// The name of a field that a processor sets.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(inline)]
struct NewName(String);

impl TryFrom<String> for NewName {
    type Error = &'static str;

    fn try_from(name: String) -> Result<Self, Self::Error> {
        match name.as_str() {
            "" => Err("a field name can't be empty"),
            "_time" => Err("`_time` is set with the `time` processor"),
            "_received" => Err("`_received` can't be set"),
            _ => Ok(Self(name)),
        }
    }
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
pub(super) struct AddConfig {
    /// Each field's name and template. A template sees the fields before it.
    #[schemars(with = "Map<Template>")]
    fields: Map<Template, NewName>,
    /// With `false`, a field that already has a value keeps it. Default: true.
    overwrite: Option<bool>,
}

#[derive(Clone)]
pub(super) struct Add {
    fields: Vec<(Key, Template)>,
    overwrite: bool,
    text: String,
}

impl AddConfig {
    pub fn build(&self, keys: &mut Keys) -> Add {
        let fields = self.fields.iter().map(|(name, template)| (keys.intern(&name.0), template.clone())).collect();
        Add { fields, overwrite: self.overwrite.unwrap_or(true), text: String::new() }
    }
}

impl Add {
    pub fn apply(&mut self, record: &mut Record<'_>) -> Result<(), Halt<'static>> {
        for (key, template) in &self.fields {
            if self.overwrite || matches!(record.value(*key), None | Some(Value::Null | Value::Text(""))) {
                self.text.clear();
                template.render(record, Escape::None, &mut self.text);
                record.set(*key, Value::Text(record.arena().alloc_str(&self.text)));
            }
        }
        Ok(())
    }
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
pub(super) struct RenameConfig {
    /// Each old name and its new one, in order. A nested field moves to the top level.
    #[schemars(with = "Map<String>")]
    fields: Map<NewName, FieldPath>,
}

#[derive(Clone)]
pub(super) struct Rename(Vec<(FieldPath, Key)>);

impl RenameConfig {
    pub fn build(&self, keys: &mut Keys) -> Rename {
        Rename(self.fields.iter().map(|(old, new)| (old.clone(), keys.intern(&new.0))).collect())
    }

    /// A field that is removed later has its old name in the text.
    pub fn trace_back(&self, removed: &mut Removed) {
        for (old, new) in self.fields.0.iter().rev() {
            if removed.hides(&new.0) {
                removed.add_field(old);
            }
        }
    }
}

impl Rename {
    pub fn apply(&self, record: &mut Record<'_>) -> Result<(), Halt<'static>> {
        for (old, new) in &self.0 {
            if let Some(key) = record.key_of(old) {
                record.rename(key, *new);
            } else if let Some(value) = record.get(old) {
                record.edit(old, |_, _| None);
                // As the newest field, it counts as from any text that is kept.
                record.remove(*new);
                record.set(*new, value);
            }
        }
        Ok(())
    }
}

#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default)]
struct SelectionOptions {
    /// Field names; `a.b` reaches into nested JSON.
    fields: Vec<FieldPath>,
    /// Selects the top-level fields whose names it matches.
    pattern: Option<Pattern>,
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(try_from = "SelectionOptions")]
pub(super) struct Selection(SelectionOptions);

impl TryFrom<SelectionOptions> for Selection {
    type Error = &'static str;

    fn try_from(options: SelectionOptions) -> Result<Self, Self::Error> {
        if options.fields.is_empty() && options.pattern.is_none() {
            Err("give `fields` or `pattern`")
        } else {
            Ok(Self(options))
        }
    }
}

/// How much of a top-level field is selected.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Extent {
    Nothing,
    Inside,
    Whole,
}

#[derive(Clone)]
pub(super) struct Select {
    options: SelectionOptions,
    keep: bool,
    extents: KeyCache<Extent>,
    /// The current record's fields that are selected in part.
    partial: Vec<Key>,
}

impl Selection {
    pub fn build(&self, keep: bool) -> Select {
        Select { options: self.0.clone(), keep, extents: KeyCache::new(), partial: Vec::new() }
    }

    /// Adds the selected fields, less those that `is_harmless` names.
    pub fn add_to(&self, removed: &mut Removed, is_harmless: impl Fn(&FieldPath) -> bool) {
        self.0.fields.iter().filter(|path| !is_harmless(path)).for_each(|path| removed.add_field(path));
        self.0.pattern.iter().for_each(|pattern| removed.add_pattern(pattern));
    }
}

impl SelectionOptions {
    fn extent(&self, name: &str) -> Extent {
        let mut rests = self.fields.iter().filter_map(|path| path.as_str().strip_prefix(name));
        if rests.clone().any(str::is_empty) || self.pattern.as_ref().is_some_and(|pattern| pattern.is_match(name)) {
            Extent::Whole
        } else if rests.any(|rest| rest.starts_with('.')) {
            Extent::Inside
        } else {
            Extent::Nothing
        }
    }
}

impl Select {
    pub fn apply(&mut self, record: &mut Record<'_>) -> Result<(), Halt<'static>> {
        let Self { options, keep, extents, partial } = self;
        // Under `keep_fields` an original stays only if it is asked for by name.
        if !*keep {
            original::conceal(record, &options.fields, |name| options.extent(name) == Extent::Whole);
        }
        partial.clear();
        record.retain(|keys, key| match *extents.get_in(keys, key, |name| options.extent(name)) {
            Extent::Whole => *keep,
            // Where and when a record is from, and what went wrong with it, go only when asked by name.
            _ if key.is_system() && key != Key::RAW => true,
            Extent::Nothing => !*keep,
            Extent::Inside => {
                partial.push(key);
                true
            }
        });
        if *keep {
            partial.iter().for_each(|key| keep_inside(record, *key, &options.fields));
        } else if !partial.is_empty() {
            options.fields.iter().for_each(|path| record.edit(path, |_, _| None));
        }
        Ok(())
    }
}

fn keep_inside(record: &mut Record<'_>, key: Key, paths: &[FieldPath]) {
    let Some(Value::Json(nested)) = record.value(key) else { return record.remove(key) };
    record.set(key, Value::Json(json::select(nested, record.name(key), paths, record.arena())));
}
