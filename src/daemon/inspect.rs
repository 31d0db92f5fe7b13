//! Gathers what `qctl inspect` and `/metrics` show. Its cost doesn't depend on the backlog: besides memory, it
//! reads only the list of queues and the age of each destination's oldest record.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::Result;
use shipq_storage::{Queue, Stream};

use super::{Daemon, Mode, Part, PartKind};
use crate::admin::report::{
    DaemonReport, DestinationReport, Inspection, LeftBehind, QueueReport, SourceReport, SourceState, TaskReport,
};
use crate::config::Task;
use crate::deliver::State;
use crate::source::SourceMetrics;

impl Daemon {
    pub fn inspect(&self) -> Result<Inspection> {
        let mut names = self.folder.queue_names()?;
        names.sort_by_key(|name| {
            self.config
                .as_ref()
                .and_then(|config| place(config.tasks.iter().map(|(name, _)| &**name), name))
                .unwrap_or(usize::MAX)
        });
        let tasks = names.iter().map(|name| self.inspect_task(name)).collect::<Result<Vec<_>>>()?;
        let daemon = (self.mode != Mode::Offline).then(|| DaemonReport {
            pid: std::process::id(),
            version: env!("CARGO_PKG_VERSION").to_owned(),
            uptime_seconds: self.started.elapsed().as_secs(),
            config_error: self.config_error.clone(),
        });
        let left_behind = tasks.iter().flat_map(|task| self.left_behind(task)).collect();
        Ok(Inspection { data_dir: self.folder.path().to_owned(), daemon, tasks, left_behind })
    }

    pub(super) fn inspect_task(&self, name: &str) -> Result<TaskReport> {
        let queue = self.queue(name)?;
        let config = self.config.as_ref().and_then(|config| config.tasks.get(name)).map(|task| &task.value);
        let stats = queue.stats();

        let mut consumers = queue.consumer_names();
        consumers.sort_by_key(|name| {
            config.and_then(|task| place(task.destinations.iter().map(|(name, _)| &**name), name)).unwrap_or(usize::MAX)
        });
        let destinations = consumers.iter().map(|consumer| self.inspect_destination(name, config, &queue, consumer));
        let destinations = destinations.collect::<Result<Vec<_>>>()?;

        let mut sources: BTreeSet<_> = queue.source_names()?.into_iter().collect();
        sources.extend(config.iter().flat_map(|task| task.sources.iter()).map(|(name, _)| name.to_string()));
        let sources = sources.into_iter().map(|source| self.inspect_source(name, config, source, stats.full)).collect();

        let slowest = destinations.iter().filter(|destination| destination.position <= stats.undelivered.start.record);
        let queue = QueueReport {
            records: stats.undelivered.records(),
            undelivered_bytes: stats.undelivered.bytes(),
            bytes: stats.bytes,
            limit_bytes: stats.max_bytes,
            segments: stats.segments as u64,
            age_seconds: slowest.map(|destination| destination.lag_seconds).max().unwrap_or(0),
            full: stats.full,
            start: stats.start.record,
            end: stats.end.record,
            rebuilds: stats.rebuilds,
        };
        Ok(TaskReport { name: name.to_owned(), queue, sources, destinations })
    }

    fn inspect_source(&self, task: &str, config: Option<&Task>, name: String, queue_full: bool) -> SourceReport {
        let slot = self.tasks.get(task).and_then(|task| task.sources.get(&name)).filter(|slot| slot.is_wanted());
        let metrics = SourceMetrics::new(&slot.map(|slot| slot.metrics.clone()).unwrap_or_default());
        // Read before the failure, which a thread stores before it ends.
        let ended = slot.map(|slot| slot.has_ended());
        let last_error = slot.and_then(|slot| slot.failure.lock().clone());
        SourceReport {
            kind: config.and_then(|task| task.sources.get(&name)).map(|source| source.1.parts().0.to_owned()),
            state: match ended {
                None => SourceState::Stopped,
                Some(_) if last_error.is_some() => SourceState::Failing,
                Some(true) => SourceState::Finished,
                Some(false) if queue_full => SourceState::Held,
                Some(false) => SourceState::Reading,
            },
            records: metrics.records.get(),
            bytes: metrics.bytes.get(),
            unread_bytes: metrics.unread_bytes.get() as u64,
            last_error,
            name,
        }
    }

    fn inspect_destination(
        &self,
        task: &str,
        config: Option<&Task>,
        queue: &Arc<Queue>,
        name: &str,
    ) -> Result<DestinationReport> {
        let consumer = queue.stored_consumer(name)?;
        let backlogs = [consumer.pending(consumer.input().stream()), consumer.pending(Stream::Replay)];
        // Read after the backlog, so that a lag of 0 is never shown beside an older count.
        let stored = consumer.state();
        let lag_records = backlogs.iter().map(|backlog| backlog.range.records()).sum();
        let oldest_us = backlogs.iter().filter_map(|backlog| backlog.oldest_received_us).min();

        let running =
            self.tasks.get(task).and_then(|task| task.destinations.get(name)).filter(|to| to.slot.is_wanted());
        let error = running.and_then(|to| to.slot.failure.lock().clone().or_else(|| to.status.error.lock().clone()));
        let settings = config.and_then(|task| task.destinations.get(name)).map(|destination| destination.1.parts());
        Ok(DestinationReport {
            name: name.to_owned(),
            kind: settings.map(|(kind, _)| kind.to_owned()),
            target: settings.map(|(_, settings)| settings.target()),
            state: match running.map(|to| *to.status.state.lock()) {
                _ if stored.paused => State::Paused,
                _ if error.is_some() => State::Retrying,
                _ if lag_records == 0 => State::Idle,
                Some(State::Idle | State::Paused) => State::Batching,
                Some(state) => state,
                None => State::Stopped,
            },
            position: stored.cursor.record,
            delivered: stored.delivered,
            lag_records,
            lag_bytes: backlogs.iter().map(|backlog| backlog.range.bytes()).sum(),
            lag_seconds: oldest_us
                .map_or(0, |oldest| crate::host::now_us().saturating_sub(oldest).max(0) as u64 / 1_000_000),
            dead_letters: stored.dead_letters,
            gaps: stored.gaps,
            last_error: error.or(stored.last_error),
        })
    }

    fn left_behind(&self, task: &TaskReport) -> Vec<LeftBehind> {
        let Some(config) = &self.config else { return Vec::new() };
        let left = |kind, name: &str, undelivered_records, dead_letters| {
            let part = Part::new(kind, &task.name, name);
            (!part.is_in(config)).then_some(LeftBehind { part, undelivered_records, dead_letters })
        };
        let letters = task.destinations.iter().map(|destination| destination.dead_letters).sum();
        if let Some(whole) = left(PartKind::Task, &task.name, task.queue.records, letters) {
            return vec![whole];
        }
        let sources = task.sources.iter().filter_map(|source| left(PartKind::Source, &source.name, 0, 0));
        let destinations = task.destinations.iter();
        sources
            .chain(destinations.filter_map(|to| left(PartKind::Destination, &to.name, to.lag_records, to.dead_letters)))
            .collect()
    }
}

/// Where the config has a name, so that things are shown in the order they were written.
fn place<'a>(mut names: impl Iterator<Item = &'a str>, name: &str) -> Option<usize> {
    names.position(|known| known == name)
}
