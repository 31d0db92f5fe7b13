//! The config file as a whole.

use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, bail, ensure};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Listen, LocalPath, Map, Name, Task, Tracked};

const MAX_FILE_BYTES: u64 = 16 << 20;

/// The config of shipq.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
pub struct Config {
    /// Where the queues and all other state live. Default: `shipq-data` beside the config file.
    data_dir: Option<LocalPath>,
    /// Serves `/metrics`, `/healthz` and `/readyz`. Off unless set.
    pub metrics: Option<MetricsOptions>,
    #[serde(default)]
    pub host: Host,
    /// Each task is one queue with its sources, processors and destinations. Names key the stored state.
    #[schemars(with = "Map<Task>")]
    pub tasks: Map<Tracked<Task>, Name>,
    #[serde(skip)]
    base: PathBuf,
}

#[derive(Debug, Clone, PartialEq, Eq, Deserialize, JsonSchema)]
pub struct MetricsOptions {
    /// An address and port, such as `127.0.0.1:9477`.
    pub listen: Listen,
}

/// What this machine is, for the tasks' selectors.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Host {
    pub labels: Map<String>,
}

impl Config {
    pub fn load(path: &Path) -> Result<Self> {
        Self::from_file_bytes(path, &Self::read(path)?)
    }

    pub fn read(path: &Path) -> Result<Vec<u8>> {
        use std::io::Read as _;
        let mut bytes = Vec::new();
        std::fs::File::open(path)
            .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
            .with_context(|| format!("cannot read {}", path.display()))?;
        ensure!(bytes.len() as u64 <= MAX_FILE_BYTES, "{} is over 16 MiB, too large for a config", path.display());
        Ok(bytes)
    }

    pub fn from_file_bytes(path: &Path, bytes: &[u8]) -> Result<Self> {
        let (text, _, malformed) = encoding_rs::UTF_8.decode(bytes);
        if malformed || text.contains('\0') {
            let line = text.split([char::REPLACEMENT_CHARACTER, '\0']).next().unwrap_or("").split('\n').count();
            bail!("{}: line {line}: this is not UTF-8 text; save the file as UTF-8", path.display());
        }
        // Not canonical: a ConfigMap's file is a link into a folder that changes with every update.
        let absolute = std::path::absolute(path)?;
        Self::parse(&text, absolute.parent().unwrap_or(&absolute)).with_context(|| path.display().to_string())
    }

    pub fn parse(text: &str, base: &Path) -> Result<Self> {
        let mut config = Self { base: base.to_owned(), ..super::from_yaml(text, base)? };
        ensure!(!config.tasks.is_empty(), "there are no tasks");
        config.tasks.0.iter_mut().for_each(|(_, task)| task.value.link_digests());
        Ok(config)
    }

    /// Only the data folder of a config, for tools that must work while the rest is broken or needs secrets.
    pub fn data_dir_of(path: &Path) -> Result<PathBuf> {
        let (bytes, absolute) = (Self::read(path)?, std::path::absolute(path)?);
        let base = absolute.parent().unwrap_or(&absolute);
        let found = super::top_level_value(&encoding_rs::UTF_8.decode(&bytes).0, base, "data_dir");
        Ok(data_dir(found.with_context(|| path.display().to_string())?.as_ref(), base))
    }

    pub fn data_dir(&self) -> PathBuf {
        data_dir(self.data_dir.as_ref(), &self.base)
    }

    /// The first selector entry of `task` that this host doesn't match.
    pub fn unmatched<'a>(&self, task: &'a Task) -> Option<&'a str> {
        let matches = |key: &str, wanted: &[super::task::Choice]| {
            let name = (key == "name").then(crate::host::name);
            let value = name.or(self.host.labels.get(key).map(String::as_str));
            value.is_some_and(|value| wanted.iter().any(|choice| choice.matches(value)))
        };
        task.selector.iter().find(|(key, wanted)| !matches(key, wanted)).map(|(key, _)| key.as_str())
    }

    /// The tasks that run on this host.
    pub fn selected(&self) -> impl Iterator<Item = &(Name, Tracked<Task>)> {
        self.tasks.iter().filter(|(_, task)| self.unmatched(task).is_none())
    }

    /// The local folders that shipq itself writes.
    pub fn own_folders(&self) -> Vec<PathBuf> {
        let destinations = self.selected().flat_map(|(_, task)| task.destinations.iter());
        let outputs = destinations.filter_map(|(_, destination)| destination.1.parts().1.local_folder());
        std::iter::once(self.data_dir()).chain(outputs).collect()
    }
}

fn data_dir(given: Option<&LocalPath>, base: &Path) -> PathBuf {
    given.map_or_else(|| base.join("shipq-data"), |path| path.0.clone())
}
