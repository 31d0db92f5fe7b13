//! The catalog: where a table's current metadata is found, and swapped atomically.

mod auth;
mod embedded;
mod rest;
mod rest_config;
mod storage;

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use iceberg::spec::{Schema, TableMetadata, UnboundPartitionSpec};
use iceberg::{TableRequirement, TableUpdate};
use schemars::JsonSchema;
use serde::Deserialize;

pub use self::embedded::{Embedded, EmbeddedConfig};
pub use self::rest::Rest;
pub use self::rest_config::RestConfig;
use super::files::Files;
use crate::config::Secret;

/// `namespace.table`; the namespace may have several levels.
#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
pub struct TableName {
    namespace: Vec<String>,
    name: String,
}

impl TryFrom<String> for TableName {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let mut namespace: Vec<String> = text.split('.').map(String::from).collect();
        let bad = |part: &String| part.is_empty() || part.contains(|c: char| c == '/' || c.is_control());
        match namespace.pop() {
            Some(name) if !namespace.is_empty() && !bad(&name) && !namespace.iter().any(bad) => {
                Ok(TableName { namespace, name })
            }
            _ => Err(format!("{text:?} is not a table name: write `namespace.table`, with no `/` in either part")),
        }
    }
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.namespace.join("."), self.name)
    }
}

/// One version of a table, with the means to reach its files.
#[derive(Clone)]
pub struct Table {
    pub metadata: Arc<TableMetadata>,
    pub files: Files,
    /// Where `metadata` is stored. A REST catalog keeps that to itself.
    metadata_file: Option<String>,
    /// The bearer token that a REST catalog wants for commits to this table.
    token: Option<Secret>,
}

pub struct NewTable {
    pub location: Option<String>,
    pub schema: Schema,
    pub spec: UnboundPartitionSpec,
    pub properties: HashMap<String, String>,
}

/// Updates that apply together, and only while the requirements hold.
pub struct Change {
    pub requirements: Vec<TableRequirement>,
    pub updates: Vec<TableUpdate>,
}

pub enum Outcome {
    Done(Table),
    /// Another writer came first.
    Conflict,
    /// The change was not applied, and never will be.
    Refused(anyhow::Error),
    /// The change may have been applied, or may be yet.
    Unknown(anyhow::Error),
}

pub enum Catalog {
    Embedded(Box<Embedded>),
    Rest(Box<Rest>),
}

impl Catalog {
    /// None if there is no such table. Writes nothing.
    pub async fn load(&self) -> Result<Option<Table>> {
        match self {
            Catalog::Embedded(catalog) => Box::pin(catalog.load()).await,
            Catalog::Rest(catalog) => Box::pin(catalog.load()).await,
        }
    }

    /// Creates the namespace and the table, unless another writer has.
    pub async fn create(&self, table: NewTable) -> Result<()> {
        match self {
            Catalog::Embedded(catalog) => Box::pin(catalog.create(table)).await,
            Catalog::Rest(catalog) => Box::pin(catalog.create(table)).await,
        }
    }

    pub async fn commit(&self, base: &Table, change: Change) -> Outcome {
        match self {
            Catalog::Embedded(catalog) => Box::pin(catalog.commit(base, change)).await,
            Catalog::Rest(catalog) => Box::pin(catalog.commit(base, change)).await,
        }
    }
}

fn parse_metadata(json: &[u8]) -> Result<TableMetadata> {
    serde_json::from_slice(json).or_else(|error| {
        let metadata: serde_json::Value = serde_json::from_slice(json).context("the table's metadata is not JSON")?;
        explain(&metadata)?;
        Err(error).context("cannot read the table's metadata")
    })
}

/// The iceberg crate says only that no format version matched. This finds the part it doesn't know.
fn explain(metadata: &serde_json::Value) -> Result<()> {
    let version = &metadata["format-version"];
    ensure!(matches!(version.as_u64(), Some(1..=3)), "format version {version} is not supported");
    let fields = |list: &str| {
        let items = metadata[list].as_array().into_iter().flatten();
        items.flat_map(|item| item["fields"].as_array()).flatten().collect::<Vec<_>>()
    };
    for field in fields("partition-specs").into_iter().chain(fields("sort-orders")) {
        let transform = &field["transform"];
        ensure!(iceberg::spec::Transform::deserialize(transform).is_ok(), "the transform {transform} is not supported");
    }
    for field in fields("schemas") {
        let (name, kind) = (&field["name"], &field["type"]);
        ensure!(iceberg::spec::Type::deserialize(kind).is_ok(), "column {name} has the unsupported type {kind}");
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_table_name_needs_a_namespace_and_stays_inside_the_warehouse() {
        let name = TableName::try_from("a.b.logs".to_string()).unwrap();
        assert_eq!((name.namespace.len(), name.to_string().as_str()), (2, "a.b.logs"));
        for bad in ["logs", "", "db.", ".logs", "db/x.logs", "db...", "db.a\nb"] {
            assert!(TableName::try_from(bad.to_string()).is_err(), "{bad:?}");
        }
    }

    #[test]
    fn unreadable_metadata_names_the_cause() {
        for (json, cause) in [
            (r#"{"format-version": 4}"#, "format version 4"),
            (r#"{"format-version": 2, "partition-specs": [{"fields": [{"transform": "zorder"}]}]}"#, "\"zorder\""),
            (r#"{"format-version": 3, "schemas": [{"fields": [{"name": "at", "type": "sphere"}]}]}"#, "\"at\""),
            ("<html>", "not JSON"),
        ] {
            let error = format!("{:#}", parse_metadata(json.as_bytes()).unwrap_err());
            assert!(error.contains(cause), "{error}");
        }
    }
}
