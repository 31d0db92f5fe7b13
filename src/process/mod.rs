//! Processors, and the pipeline that runs them over the records of a block.
//!
//! Every consumer decodes and processes for itself, so what one destination's processors do reaches no other.

mod config;
mod fields;
mod letters;
mod original;
mod parse;
mod redact;
mod split;
mod time;
mod worker;

use std::sync::Arc;

use anyhow::ensure;

pub use crate::record::Ambient;
pub use config::ProcessorConfig;
pub use worker::{Outcome, Worker};

use crate::expr::Expr;
use crate::record::{FieldPath, Keys, Record};

/// The processors as one destination sees them, compiled.
#[derive(Clone, Default)]
pub struct Pipeline {
    steps: Vec<Step>,
    /// The field names that the steps use, interned once for all workers.
    keys: Keys,
    ambient: Arc<Ambient>,
    /// Fields are removed or redacted, so text that didn't parse must not ship unless the config says so.
    hides_fields: bool,
    /// Present for `input: dead_letters`.
    letters: Option<letters::LetterMasks>,
}

#[derive(Clone)]
struct Step {
    /// Such as `json (processor 1)`.
    label: Arc<str>,
    when: Option<Expr>,
    action: Action,
}

#[derive(Clone)]
enum Action {
    Parse(Box<parse::Parser>),
    Time(time::Time),
    /// With the words for why it drops a record.
    Filter(Expr, Arc<str>),
    Add(fields::Add),
    Rename(fields::Rename),
    Select(fields::Select),
    Redact(Box<redact::Redact>),
    Split(split::Split),
    /// Fields that the destination itself keeps out, named in any letter case.
    ConcealInOriginal(Vec<FieldPath>),
}

impl Action {
    fn filter(keep: &Expr) -> Self {
        Action::Filter(keep.clone(), format!("`{keep}` is false").into())
    }
}

/// Why a record goes no further.
#[derive(Debug, Clone, Copy)]
enum Halt<'a> {
    Dropped(&'a str),
    Dead(&'a str),
}

impl From<crate::pattern::GaveUp> for Halt<'_> {
    fn from(_: crate::pattern::GaveUp) -> Self {
        Halt::Dead(crate::pattern::GaveUp::CAUSE)
    }
}

impl Pipeline {
    /// The task's processors, then the destination's `when`, then its own processors.
    pub fn new(
        task: &[ProcessorConfig],
        when: Option<&Expr>,
        own: &[ProcessorConfig],
        ambient: Ambient,
    ) -> anyhow::Result<Self> {
        let mut pipeline = Self { ambient: Arc::new(ambient), ..Self::default() };
        pipeline.add("processor", task);
        pipeline.add_destination(when, own)
    }

    /// For `input: dead_letters`. The task's processors are for records, not letters; but what they remove or redact
    /// is masked in the letters too.
    pub fn for_dead_letters(
        task: &[ProcessorConfig],
        when: Option<&Expr>,
        own: &[ProcessorConfig],
        ambient: Ambient,
    ) -> anyhow::Result<Self> {
        let mut masks = letters::LetterMasks::default();
        config::mask_in_letters(&mut masks.strictest, &[], task, &[]);
        Self { ambient: Arc::new(ambient), letters: Some(masks), ..Self::default() }.add_destination(when, own)
    }

    /// Also masks in the letters of `destination` what it hides, by its `own` processors or by leaving `columns` out.
    pub fn masking<'f>(
        mut self,
        destination: &str,
        task: &[ProcessorConfig],
        own: &[ProcessorConfig],
        columns: impl IntoIterator<Item = &'f str>,
    ) -> Self {
        if let Some(masks) = &mut self.letters {
            let columns = Vec::from_iter(columns.into_iter().map(FieldPath::new));
            let mut mask = letters::LetterMask::default();
            config::mask_in_letters(&mut mask, &[], task, &[]);
            config::mask_in_letters(&mut mask, task, own, &columns);
            config::mask_in_letters(&mut masks.strictest, task, own, &columns);
            masks.by_destination.push((destination.to_owned(), mask));
        }
        self
    }

    /// For a destination that itself keeps fields out, as a table does with `enabled: false`.
    pub fn hiding_fields<'f>(mut self, fields: impl IntoIterator<Item = &'f str>) -> Self {
        let action = Action::ConcealInOriginal(fields.into_iter().map(FieldPath::new).collect());
        self.steps.push(Step { label: "columns (destination)".into(), when: None, action });
        Self { hides_fields: true, ..self }
    }

    pub fn worker(&self) -> Worker {
        Worker::new(self.clone())
    }

    fn add(&mut self, owner: &str, processors: &[ProcessorConfig]) {
        for (index, processor) in processors.iter().enumerate() {
            self.steps.push(processor.step(&format!("{owner} {}", index + 1), &mut self.keys));
        }
    }

    fn add_destination(mut self, when: Option<&Expr>, own: &[ProcessorConfig]) -> anyhow::Result<Self> {
        self.steps.extend(when.map(|when| Step {
            label: "when (destination)".into(),
            when: None,
            action: Action::filter(when),
        }));
        self.add("destination processor", own);
        let splits = self.steps.iter().filter(|step| matches!(step.action, Action::Split(_))).count();
        ensure!(
            splits <= split::MAX_SPLITS,
            "a record can pass through at most {} `split` processors",
            split::MAX_SPLITS
        );
        self.hides_fields = self.steps.iter().any(|step| matches!(step.action, Action::Select(_) | Action::Redact(_)));
        Ok(self)
    }
}

/// What a step may need to know besides the record.
#[derive(Clone, Copy)]
struct Scene<'s> {
    label: &'s str,
    hides_fields: bool,
}

impl Scene<'_> {
    fn set_error(self, record: &mut Record<'_>, cause: impl std::fmt::Display) {
        record.set_error(format_args!("{}: {cause}", self.label));
    }
}

#[cfg(test)]
mod tests;

#[cfg(test)]
pub(crate) mod testing;
