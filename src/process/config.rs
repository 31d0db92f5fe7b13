//! One item of a `processors` list. Whatever can be wrong with it is found while it is read, so the error has a line.

use schemars::JsonSchema;
use serde::Deserialize;

use super::letters::{LetterMask, Removed};
use super::parse::{self, Parser, Syntax};
use super::{Action, Step, fields, redact, split, time};
use crate::config::Both;
use crate::expr::Expr;
use crate::record::{FieldPath, Key, Keys};

#[derive(Debug, Clone, Deserialize, JsonSchema)]
pub struct ProcessorConfig(Both<Condition, Kind>);

#[derive(Debug, Clone, Deserialize, JsonSchema)]
struct Condition {
    /// The processor runs only on records for which this is true.
    when: Option<Expr>,
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(tag = "type")]
enum Kind {
    /// Parses a JSON object.
    Json(parse::Options),
    /// Parses with the groups of a regular expression.
    Regex(Both<parse::Options, parse::regex::Config>),
    /// Parses key-value pairs, logfmt by default.
    Kv(Both<parse::Options, parse::kv::Config>),
    /// Parses columns, as in CSV.
    Delimiter(Both<parse::Options, parse::delimiter::Config>),
    /// Parses a well-known log format.
    Preset(Both<parse::Options, parse::preset::Config>),
    /// Sets `_time` from a field.
    Time(time::Time),
    /// Drops the records that fail a test.
    Filter(Filter),
    /// Sets fields from templates.
    AddFields(fields::AddConfig),
    /// Gives fields new names.
    RenameFields(fields::RenameConfig),
    /// Removes these fields.
    DropFields(fields::Selection),
    /// Removes all other fields.
    KeepFields(fields::Selection),
    /// Masks text.
    Redact(redact::Config),
    /// Makes one record for each item of a field.
    Split(split::Split),
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
struct Filter {
    /// Records for which this is false are dropped.
    keep: Expr,
}

impl ProcessorConfig {
    pub(super) fn step(&self, place: &str, keys: &mut Keys) -> Step {
        let Both(condition, kind) = &self.0;
        let parser = |options, syntax, keys| Action::Parse(Box::new(Parser::new(options, syntax, keys)));
        let (name, action) = match kind {
            Kind::Json(options) => ("json", parser(options, Syntax::Json, keys)),
            Kind::Regex(Both(options, own)) => ("regex", parser(options, Syntax::Regex(own.build(keys)), keys)),
            Kind::Kv(Both(options, own)) => ("kv", parser(options, Syntax::Kv(own.build()), keys)),
            Kind::Delimiter(Both(options, own)) => {
                ("delimiter", parser(options, Syntax::Delimiter(own.build(keys)), keys))
            }
            Kind::Preset(Both(options, own)) => ("preset", parser(options, Syntax::Preset(own.build(keys)), keys)),
            Kind::Time(time) => ("time", Action::Time(time.clone())),
            Kind::Filter(filter) => ("filter", Action::filter(&filter.keep)),
            Kind::AddFields(config) => ("add_fields", Action::Add(config.build(keys))),
            Kind::RenameFields(config) => ("rename_fields", Action::Rename(config.build(keys))),
            Kind::DropFields(selection) => ("drop_fields", Action::Select(selection.build(false))),
            Kind::KeepFields(selection) => ("keep_fields", Action::Select(selection.build(true))),
            Kind::Redact(config) => ("redact", Action::Redact(Box::new(config.build()))),
            Kind::Split(split) => ("split", Action::Split(split.clone())),
        };
        Step { label: format!("{name} ({place})").into(), when: condition.when.clone(), action }
    }
}

/// Adds what `own` processors, which run after `earlier` ones, remove or redact; and the `columns` left out after both.
pub(super) fn mask_in_letters(
    mask: &mut LetterMask,
    earlier: &[ProcessorConfig],
    own: &[ProcessorConfig],
    columns: &[FieldPath],
) {
    let kinds = || earlier.iter().chain(own).map(|processor| &processor.0.1);
    // These ship anyway, or are not in the text.
    let is_harmless = |path: &FieldPath| {
        Key::is_system_name(path.as_str())
            || kinds().any(|kind| matches!(kind, Kind::Time(time) if time.field == *path))
    };
    let mut removed = Removed::default();
    columns.iter().filter(|path| !is_harmless(path)).for_each(|path| removed.add_field(path));
    for kind in kinds().rev() {
        match kind {
            Kind::DropFields(selection) => selection.add_to(&mut removed, is_harmless),
            Kind::KeepFields(_) => removed.mask_everything(),
            Kind::RenameFields(config) => config.trace_back(&mut removed),
            Kind::Kv(Both(_, own)) if own.is_logfmt() => {}
            // These find a field by its place, and its name is not in the text.
            Kind::Regex(_) | Kind::Delimiter(_) | Kind::Preset(_) | Kind::Kv(_) if !removed.is_empty() => {
                removed.mask_everything();
            }
            _ => {}
        }
    }
    mask.add_removed(removed);
    for processor in own {
        if let Kind::Redact(config) = &processor.0.1 {
            mask.add_redaction(config);
        }
    }
}
