//! A task, and the options that all its sources or all its destinations share.

use std::time::Duration;

use anyhow::Result;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Both, Interval, Map, Name, Size, Tracked};
use crate::destination::{self, BatchLimits};
use crate::expr::Expr;
use crate::process::{Ambient, Pipeline, ProcessorConfig};
use crate::source;
use crate::string_type::brief;

pub type SourceConfig = Both<SourceOptions, source::Kind>;
pub type DestinationConfig = Both<DestinationOptions, destination::Kind>;

#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Task {
    /// Added to this task's metrics, and `$_labels.NAME` in expressions and templates.
    #[schemars(with = "Map<String>")]
    pub labels: Map<String, LabelName>,
    /// The task runs only where every entry matches a host label; `name` is the host name. A value is a glob or a list.
    pub selector: Map<Vec<Choice>>,
    /// The name that this task had before. Its queue and state are taken over.
    pub renamed_from: Option<Name>,
    pub queue: QueueOptions,
    #[schemars(with = "Map<SourceConfig>")]
    pub sources: Map<Tracked<SourceConfig>, Name>,
    /// They run in order, before each destination's own.
    pub processors: Tracked<Vec<ProcessorConfig>>,
    #[schemars(with = "Map<DestinationConfig>")]
    pub destinations: Map<Tracked<DestinationConfig>, Name>,
}

impl Task {
    /// The processors as one destination sees them, or with `None` the task's alone.
    pub fn pipeline(&self, destination: Option<&DestinationConfig>) -> Result<Pipeline> {
        let ambient = Ambient { labels: self.labels.to_pairs(), host_ip: crate::host::ip().to_string() };
        let Some(Both(options, kind)) = destination else { return Pipeline::new(&self.processors, None, &[], ambient) };
        let (task, when, own) = (&self.processors, options.when.as_ref(), &options.processors);
        let mut pipeline = match options.input {
            Input::Queue => Pipeline::new(task, when, own, ambient)?,
            Input::DeadLetters => {
                Pipeline::for_dead_letters(if options.unmasked { &[] } else { task }, when, own, ambient)?
            }
        };
        for (name, other) in self.masked_for(options) {
            let columns = other.1.parts().1.table().into_iter().flat_map(|table| table.columns.disabled());
            pipeline = pipeline.masking(name, task, &other.0.processors, columns);
        }
        Ok(match kind.parts().1.table().filter(|table| table.hides_fields()) {
            Some(table) => pipeline.hiding_fields(table.columns.disabled()),
            None => pipeline,
        })
    }

    /// Makes a reload restart a destination of dead letters when what it has to mask may have changed.
    pub(super) fn link_digests(&mut self) {
        let linked = |(_, destination): &(Name, Tracked<DestinationConfig>)| {
            let others = self.masked_for(&destination.0);
            others.fold(destination.digest, |digest, (_, other)| digest.rotate_left(1) ^ other.digest)
        };
        let digests: Vec<_> = self.destinations.iter().map(linked).collect();
        self.destinations.0.iter_mut().zip(digests).for_each(|((_, destination), digest)| destination.digest = digest);
    }

    /// The destinations whose hidden fields are masked in the dead letters that one with these options ships.
    fn masked_for(&self, options: &DestinationOptions) -> impl Iterator<Item = &(Name, Tracked<DestinationConfig>)> {
        let masks = options.input == Input::DeadLetters && !options.unmasked;
        self.destinations.iter().filter(move |(_, other)| masks && other.0.input == Input::Queue)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(default)]
pub struct QueueOptions {
    /// At this size the sources pause. Default: 8GiB.
    pub max_size: Size,
    /// How long delivered data is kept for `qctl rewind`, space allowing. Default: 0s.
    pub retain: Interval,
    /// The compressed size of the dead letters at which a destination holds. Default: 1GiB.
    pub max_dead_letter_size: Size,
}

impl Default for QueueOptions {
    fn default() -> Self {
        Self { max_size: Size::mib(8 << 10), retain: Interval::secs(0), max_dead_letter_size: Size::mib(1 << 10) }
    }
}

#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct SourceOptions {
    /// Added to every record.
    pub fields: Map<String>,
    /// Bytes a second.
    pub rate_limit: Option<Size>,
    /// The name that this source had before. Its positions are taken over.
    pub renamed_from: Option<Name>,
}

#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct DestinationOptions {
    /// Only records for which this is true go to the destination.
    pub when: Option<Expr>,
    /// They run after the task's, and no other destination sees what they do.
    pub processors: Vec<ProcessorConfig>,
    /// Raw bytes a second.
    pub rate_limit: Option<Size>,
    pub batch: BatchOptions,
    pub retry: RetryOptions,
    pub when_queue_full: WhenQueueFull,
    pub input: Input,
    /// With `input: dead_letters`, ships `raw` with whatever the task and the refusing destination remove or redact.
    pub unmasked: bool,
    /// Where a destination that is new to the queue starts.
    pub start_at: StartAt,
    /// The name that this destination had before. Its cursor and dead letters are taken over.
    pub renamed_from: Option<Name>,
}

impl DestinationConfig {
    pub fn batch(&self) -> BatchLimits {
        let (given, default) = (self.0.batch, self.1.parts().1.default_batch());
        BatchLimits { size: given.size.unwrap_or(default.size), interval: given.interval.unwrap_or(default.interval) }
    }
}

/// Default: 256MiB and 5m for tables and archives, 4MiB and 1s for the others.
#[derive(Debug, Clone, Copy, Default, Deserialize, JsonSchema)]
pub struct BatchOptions {
    /// A batch is sent at this many raw bytes.
    pub size: Option<Size>,
    /// A batch is sent when its oldest record is this old.
    pub interval: Option<Interval>,
}

#[derive(Debug, Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct RetryOptions {
    /// A batch that still fails after this long goes to the dead letters. Default: 0, which never gives up.
    max_elapsed: Interval,
}

impl RetryOptions {
    pub fn give_up_after(self) -> Option<Duration> {
        Some(self.max_elapsed.0).filter(|limit| !limit.is_zero())
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum WhenQueueFull {
    /// Pause the sources.
    #[default]
    Hold,
    /// Move this destination past its oldest data, and record the gap.
    Skip,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Input {
    #[default]
    Queue,
    /// What the task's other destinations refused.
    DeadLetters,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum StartAt {
    /// With the oldest record that the queue still holds.
    Beginning,
    /// With the next record to arrive.
    #[default]
    End,
}

/// A glob that a host label must match.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct Choice(#[schemars(with = "String")] globset::GlobMatcher);

impl Choice {
    pub fn matches(&self, value: &str) -> bool {
        self.0.is_match(value)
    }
}

impl TryFrom<String> for Choice {
    type Error = globset::Error;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        Ok(Self(globset::Glob::new(&text)?.compile_matcher()))
    }
}

/// A name that Prometheus accepts and that shipq's own metrics don't use.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct LabelName(String);

impl TryFrom<String> for LabelName {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        if ["task", "source", "destination", "le"].contains(&name.as_str()) {
            return Err(format!("the label `{name}` is one that shipq's metrics already have"));
        }
        let legal = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        if !legal || !name.starts_with(|c: char| c.is_ascii_alphabetic()) {
            return Err(format!(
                "`{}` is not a label name: use a letter, then letters, digits and `_`",
                brief(&name).escape_debug()
            ));
        }
        Ok(Self(name))
    }
}

impl AsRef<str> for LabelName {
    fn as_ref(&self) -> &str {
        &self.0
    }
}
