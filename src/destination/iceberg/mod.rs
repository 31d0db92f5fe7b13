//! The `iceberg` destination.
//!
//! The iceberg crate supplies only the spec's types and Avro writers. Catalogs, commits, maintenance and reading are
//! here, because its own commit reapplies blindly after a conflict and it has no maintenance.

mod append;
mod catalog;
mod commit;
mod config;
mod files;
mod maintain;
mod manifest;
mod partition;
mod promote;
mod read;
mod scan;
mod schema;
mod sink;
mod snapshot;
mod stats;
mod time;
mod watermark;

use std::path::{Path, PathBuf};

use anyhow::Result;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use self::catalog::{Catalog, Embedded, Rest};
use self::commit::Client;
use self::config::{CatalogConfig, Settings};
use self::files::Files;
pub use self::scan::search;
use super::{BatchLimits, Build, Context};
use crate::config::Both;
use crate::deliver::Destination;
use crate::metrics::Scope;
use crate::search::note;
use crate::store::Location;
use crate::table::TableConfig;

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Config(Both<Settings, TableConfig>);

impl Config {
    fn settings(&self) -> &Settings {
        &self.0.0
    }

    /// Notes the options that it takes to read the table. With no catalog, the note only replaces an older one.
    fn note_in(&self, work_dir: &Path) -> Result<()> {
        let Settings { table, catalog, s3, .. } = self.settings();
        let catalog = match catalog {
            CatalogConfig::Embedded(config) => Some(json!({
                "type": "embedded",
                "warehouse": config.warehouse()?.to_string(),
                "database": config.database.as_ref().map(|path| path.display().to_string()),
                "name": config.name,
            })),
            CatalogConfig::Rest(config) => config.without_secrets(),
        };
        note::write(work_dir, &json!({"table": table.to_string(), "catalog": catalog, "s3": s3}))
    }

    pub fn noted_in(work_dir: &Path) -> Option<Self> {
        // Variables were expanded before the note was written.
        crate::config::from_yaml(&note::read(work_dir)?.replace("${", "$${"), work_dir).ok()
    }

    fn client(&self, files: Files, metrics: &Scope) -> Result<Client> {
        let Settings { table, catalog, .. } = self.settings();
        let catalog = match catalog {
            CatalogConfig::Embedded(config) => Catalog::Embedded(Box::new(Embedded::new(config, table, files)?)),
            CatalogConfig::Rest(config) => Catalog::Rest(Box::new(Rest::new(config, table, files)?)),
        };
        Ok(Client::new(table.clone(), catalog, metrics))
    }
}

impl Build for Config {
    fn build(&self, cx: &Context) -> Result<Box<dyn Destination>> {
        Ok(Box::new(sink::Sink::new(self, cx)?))
    }

    fn target(&self) -> String {
        let Settings { table, catalog, .. } = self.settings();
        match catalog {
            CatalogConfig::Embedded(config) => match config.warehouse() {
                Ok(warehouse) => format!("{table} in {warehouse}"),
                Err(_) => table.to_string(),
            },
            CatalogConfig::Rest(config) => format!("{table} at {}", config.uri),
        }
    }

    fn default_batch(&self) -> BatchLimits {
        BatchLimits::FILES
    }

    fn table(&self) -> Option<&TableConfig> {
        Some(&self.0.1)
    }

    fn local_folder(&self) -> Option<PathBuf> {
        let location = match (&self.settings().catalog, &self.settings().location) {
            (CatalogConfig::Embedded(config), _) => config.warehouse(),
            (CatalogConfig::Rest(_), location) => location.as_ref().map(|at| Location::parse(&at.text, &at.base))?,
        };
        match location {
            Ok(Location::Local(folder)) => Some(folder),
            _ => None,
        }
    }
}
