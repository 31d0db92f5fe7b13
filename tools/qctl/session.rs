//! One run of `qctl`: which data folder it means, and which tasks and destinations in it.

use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use shipq::admin::report::{DestinationReport, Inspection, TaskReport};
use shipq::admin::{Client, Request};
use shipq::cli::exit::{OrUsage, choose, usage};
use shipq::config::Config;

use crate::Options;

const LOCAL_DATA_DIR: &str = "shipq-data";
const SYSTEM_CONFIG: &str = "/etc/shipq/shipq.yaml";

pub struct Session {
    pub options: Options,
    pub client: Client,
}

impl Session {
    pub fn open(mut options: Options) -> Result<Self> {
        if options.config.is_none() && options.data_dir.is_none() {
            match std::env::var_os("SHIPQ_CONFIG") {
                Some(path) => options.config = Some(path.into()),
                None if Path::new(LOCAL_DATA_DIR).is_dir() => options.data_dir = Some(LOCAL_DATA_DIR.into()),
                None if Path::new(SYSTEM_CONFIG).is_file() => options.config = Some(SYSTEM_CONFIG.into()),
                None => return Err(usage("say where the queue is, with -c FILE or --data-dir DIR")),
            }
        }
        // A config that is broken, or that needs the daemon's environment, must not lock the operator out.
        let config = options.config.as_deref().and_then(|path| Config::load(path).ok());
        let data_dir = match (&options.data_dir, &options.config) {
            (Some(folder), _) => folder.clone(),
            (None, Some(path)) => Config::data_dir_of(path).or_usage()?,
            (None, None) => PathBuf::from(LOCAL_DATA_DIR),
        };
        Ok(Self { options, client: Client { data_dir, config } })
    }

    /// The state of the task that `--task` names, or of all.
    pub fn inspect(&self) -> Result<Inspection> {
        let mut inspection: Inspection = self.client.ask(&Request::Inspect)?;
        if let Some(name) = &self.options.task {
            choose("task", Some(name), inspection.tasks.iter().map(|task| &task.name))?;
            inspection.tasks.retain(|task| task.name == *name);
        }
        Ok(inspection)
    }

    /// As `inspect`, with only the destination that `--destination` names.
    pub fn inspect_selected(&self) -> Result<Inspection> {
        let mut inspection = self.inspect()?;
        if let Some(name) = &self.options.destination {
            inspection.tasks = self.narrow(inspection.tasks)?;
            inspection.tasks.iter_mut().for_each(|task| task.destinations.retain(|to| to.name == *name));
        }
        Ok(inspection)
    }

    /// The tasks that the options don't rule out.
    pub fn tasks(&self) -> Result<Vec<TaskReport>> {
        self.narrow(self.inspect()?.tasks)
    }

    fn narrow(&self, mut tasks: Vec<TaskReport>) -> Result<Vec<TaskReport>> {
        if let Some(name) = &self.options.destination {
            choose("destination", Some(name), tasks.iter().flat_map(|task| &task.destinations).map(|to| &to.name))?;
            tasks.retain(|task| task.destinations.iter().any(|to| to.name == *name));
        }
        if let Some(name) = &self.options.source {
            choose("source", Some(name), tasks.iter().flat_map(|task| &task.sources).map(|source| &source.name))?;
            tasks.retain(|task| task.sources.iter().any(|source| source.name == *name));
        }
        Ok(tasks)
    }

    pub fn one_task(&self) -> Result<TaskReport> {
        let mut tasks = self.tasks()?;
        Ok(tasks.swap_remove(choose("task", None, tasks.iter().map(|task| &task.name))?))
    }

    pub fn one_destination(&self) -> Result<(TaskReport, DestinationReport)> {
        let task = self.one_task()?;
        let names = task.destinations.iter().map(|destination| &destination.name);
        let destination = task.destinations[choose("destination", self.options.destination.as_ref(), names)?].clone();
        Ok((task, destination))
    }

    /// Asks before something that can't be undone.
    pub fn confirm(&self, consequence: &str) -> Result<()> {
        if self.options.yes {
            return Ok(());
        }
        write!(io::stderr(), "{consequence} Go on? [y/N] ")?;
        let mut answer = String::new();
        io::stdin().read_line(&mut answer)?;
        match answer.trim().to_lowercase().as_str() {
            "y" | "yes" => Ok(()),
            "" if !io::stdin().is_terminal() => {
                writeln!(io::stderr())?;
                Err(usage("nobody answered, so nothing was changed; add --yes"))
            }
            _ => bail!("nothing was changed"),
        }
    }
}
