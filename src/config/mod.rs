//! The config file: reading it, and the types that its sections are made of.

mod error;
mod expand;
mod file;
mod listen;
mod mapping;
mod read;
mod schema;
mod shapes;
mod task;
#[cfg(test)]
mod tests;
mod types;
mod yaml;

use std::marker::PhantomData;
use std::path::Path;

pub use error::{Error, Place};
pub use expand::escape_references;
pub use file::Config;
pub use listen::{Listen, listen_address};
pub use schema::json_schema;
use serde::de::DeserializeOwned;
pub use shapes::{Both, Map, Tracked};
pub use task::{
    DestinationConfig, DestinationOptions, Input, QueueOptions, SourceConfig, SourceOptions, StartAt, Task,
    WhenQueueFull,
};
pub use types::{Anchored, Interval, LocalPath, Name, Secret, Size};

/// Reads any part of a config from YAML text, with relative paths starting at `base`.
pub fn from_yaml<T: DeserializeOwned>(text: &str, base: &Path) -> Result<T, Error> {
    from_yaml_in(text, base, &|name, _| std::env::var(name).ok())
}

fn from_yaml_in<T: DeserializeOwned>(
    text: &str,
    base: &Path,
    environment: expand::Environment<'_>,
) -> Result<T, Error> {
    read::Reader { node: &yaml::parse(text, environment)?, base }.read(PhantomData)
}

/// Reads one top-level key and nothing else. Variables that are not set matter only there.
fn top_level_value<T: DeserializeOwned>(text: &str, base: &Path, key: &str) -> Result<Option<T>, Error> {
    const UNSET: char = '\0';
    let lenient = yaml::parse(text, &|name, has_default| {
        std::env::var(name).ok().or_else(|| (!has_default).then(|| format!("{UNSET}{name}{UNSET}")))
    })?;
    let yaml::Content::Map(entries) = &lenient.content else { return from_yaml::<Config>(text, base).map(|_| None) };
    let Some(node) = entries.iter().find(|entry| entry.key == key).map(|entry| &entry.value) else { return Ok(None) };
    if let yaml::Content::Scalar { text, .. } = &node.content
        && let Some(name) = text.split(UNSET).nth(1)
    {
        return Err(Error::at(node.place, format!("the environment variable {name} is not set")));
    }
    read::Reader { node, base }.read(PhantomData)
}
