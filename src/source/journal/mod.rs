//! The `journal` source: systemd's journal, read through journalctl.

mod block;
mod cursor;
mod export;
mod health;
mod host;
mod journalctl;
mod paths;
mod record;
mod units;

use anyhow::{Result, ensure};
use schemars::JsonSchema;
use serde::Deserialize;

use self::health::Health;
use self::host::{Follower, HOST_FOLDERS};
use self::units::Units;
use super::{Build, Context, Source};
use crate::config::{LocalPath, Size};

/// Reads the systemd journal.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(rename = "JournalSource")]
pub struct Config {
    /// Only these units, by name or glob pattern. The default is every entry.
    #[schemars(with = "Vec<String>")]
    units: Units,
    /// More journals: folders of journal files, single files or globs.
    paths: Vec<LocalPath>,
    /// Whether to read this host's own journal. The default is true, unless one of `paths` is a part of it.
    local: Option<bool>,
    start_at: StartAt,
    /// A larger entry is cut and marked with `_error`. The default is 16MiB.
    max_record_size: Size,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            units: Units::default(),
            paths: Vec::new(),
            local: None,
            start_at: StartAt::End,
            max_record_size: Size::mib(16),
        }
    }
}

/// Where a journal that has no saved cursor is read from.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(inline)]
enum StartAt {
    /// Its oldest entry.
    #[serde(alias = "head")]
    Beginning,
    /// The next entry to be written.
    #[serde(alias = "tail")]
    End,
}

impl Config {
    fn reads_host(&self) -> bool {
        // Its entries would come twice.
        let overlaps = self.paths.iter().any(|path| HOST_FOLDERS.iter().any(|folder| path.starts_with(folder)));
        self.local.unwrap_or(!overlaps)
    }
}

impl Build for Config {
    fn check(&self) -> Result<()> {
        ensure!(self.reads_host() || !self.paths.is_empty(), "`local: false` needs `paths`");
        ensure!(self.max_record_size <= Size::mib(128), "max_record_size can be at most 128MiB");
        Ok(())
    }

    fn build(&self, cx: &Context) -> Result<Box<dyn Source>> {
        self.check()?;
        let state = cx.intake.state()?;
        // Found before the daemon says that it is ready, so that whatever is logged from then on ships.
        let first_cursor = self.reads_host().then(|| host::first_cursor(self, &state, &cx.stop)).flatten();
        let paths = (!self.paths.is_empty()).then(|| paths::Reader::new(self, &state)).transpose()?;
        Ok(Box::new(Journals { config: self.clone(), first_cursor, paths }))
    }
}

struct Journals {
    config: Config,
    /// Of this host's journal.
    first_cursor: Option<String>,
    paths: Option<paths::Reader>,
}

impl Source for Journals {
    fn run(self: Box<Self>, cx: &Context) -> Result<()> {
        let Self { config, first_cursor, paths } = *self;
        let (stop, span, health) = (cx.stop.child(), tracing::Span::current(), Health::new(cx));
        // The daemon starts the whole source again. Under `--once`, the other journals are read to their end.
        let end_all = |_: &anyhow::Error| {
            if !cx.once {
                stop.stop();
            }
        };
        std::thread::scope(|scope| {
            let read = |paths: paths::Reader| span.in_scope(|| paths.run(cx, &stop, &health)).inspect_err(end_all);
            let others = paths.map(|paths| scope.spawn(move || read(paths)));
            let follow = || Follower::new(&config, cx, &stop, &health).run(first_cursor).inspect_err(end_all);
            let own = if config.reads_host() { follow() } else { Ok(()) };
            let joined = others.map(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
            own.and(joined.unwrap_or(Ok(())))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_are_read_besides_the_hosts_journal_and_never_double_it() {
        let reads_host = |text| crate::config::from_yaml::<Config>(text, "/".as_ref()).unwrap().reads_host();
        assert!(reads_host("{}") && reads_host("paths: [/mnt/a]"));
        assert!(!reads_host("{paths: /mnt/a, local: false}") && !reads_host("paths: /var/log/journal/remote"));
    }
}
