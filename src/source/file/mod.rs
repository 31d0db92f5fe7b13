//! The `file` source, and the tailing that the `container` source shares.
//!
//! `select` finds files, `identity` and `track` tell which is which, `read` and `frame` turn their bytes into records,
//! `tailer` and `schedule` take turns, and `run` ties them to the clock and the queue.

pub(super) mod batch;
mod config;
mod content;
pub(super) mod disk;
pub(super) mod frame;
mod identity;
pub(super) mod linux;
pub(super) mod notice;
pub(super) mod read;
mod run;
mod sample;
mod schedule;
pub(super) mod scope;
pub(super) mod select;
mod status;
pub(super) mod tailer;
#[cfg(test)]
mod tests;
pub(super) mod track;
pub(super) mod watch;
mod whole;

use std::sync::Arc;

use anyhow::Result;
pub use config::{Config, Options};
use shipq_storage::Origin;
pub use status::{FileState, FileStatus, Survey};
use tailer::Tailer;
use track::{Checkpoint, Rules, State, Tracker};

use super::{Build, Context, EachBlock, Source};

/// With a fixed hash, so that the same events always play out the same way.
type HashMap<K, V> = std::collections::HashMap<K, V, foldhash::fast::FixedState>;
type HashSet<T> = std::collections::HashSet<T, foldhash::fast::FixedState>;

impl Build for Config {
    fn build(&self, _: &Context) -> Result<Box<dyn Source>> {
        Ok(Box::new(self.clone()))
    }

    fn frame_sample(&self, sample: Vec<u8>, origin: Origin, each: EachBlock<'_>) -> Result<()> {
        self.0.frame_sample(sample, origin, each)
    }
}

impl Source for Config {
    fn run(self: Box<Self>, cx: &Context) -> Result<()> {
        let options = &self.0;
        let origin = |file: &Checkpoint| {
            cx.intake.origin(options.format(), [("_path".into(), file.name.to_string_lossy().into())])
        };
        follow(Arc::new(linux::Linux), options, options.rules(&cx.own_folders), &cx.intake.state()?, origin, cx)
    }
}

/// Runs a source of files.
pub(super) fn follow(
    disk: Arc<dyn disk::Disk>,
    options: &Options,
    rules: Rules,
    state: &State,
    scope: impl scope::Scope,
    cx: &Context,
) -> Result<()> {
    let tracker = Tracker::new(disk, rules, options.max_open(), state)?;
    run::run(Tailer::new(tracker, options.reading(cx.once), scope), cx)
}
