//! One task in a running daemon: its commit thread, and a thread for each source and destination.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Instant;

use anyhow::{Context as _, Result};
use shipq_storage::{ConsumerOptions, Queue, Start};

use super::slot::{OnFailure, Slot};
use super::{Mode, work_dir};
use crate::config::{DestinationConfig, Input, SourceConfig, StartAt, Task, WhenQueueFull};
use crate::deliver::{Delivery, DeliveryMetrics, Next, Now, Parts, Status};
use crate::live_queue::LiveQueue;
use crate::source::{Intake, Source, SourceMetrics};
use crate::stop::Stop;
use crate::{destination, source};

pub struct RunningTask {
    name: String,
    pub live: Arc<LiveQueue>,
    commits: JoinHandle<()>,
    pub sources: BTreeMap<String, Slot>,
    pub destinations: BTreeMap<String, RunningDestination>,
}

#[derive(Default)]
pub struct RunningDestination {
    pub slot: Slot,
    pub status: Arc<Status>,
}

/// What a task needs to know of the daemon around it.
pub struct Surroundings<'a> {
    pub mode: Mode,
    /// At the start, a source that can't be built is an error for the caller. Later it is retried.
    pub starting: bool,
    pub data_dir: &'a Path,
    pub own_folders: &'a [PathBuf],
    pub stop: &'a Stop,
}

impl RunningTask {
    pub fn open(name: &str, queue: Arc<Queue>) -> Result<Self> {
        let (live, span) = (LiveQueue::new(queue), tracing::error_span!("queue", task = %name));
        let committing = live.clone();
        let commits = std::thread::Builder::new().name("commit".into());
        let commits =
            commits.spawn(move || span.in_scope(|| committing.run_commits())).context("cannot start a thread")?;
        Ok(Self { name: name.to_owned(), live, commits, sources: BTreeMap::new(), destinations: BTreeMap::new() })
    }

    /// Stops what `config` no longer has.
    pub fn retire(&mut self, config: Option<&Task>) {
        self.sources.retain(|name, slot| keep(slot, config.is_some_and(|task| task.sources.get(name).is_some())));
        self.destinations.retain(|name, running| {
            keep(&mut running.slot, config.is_some_and(|task| task.destinations.get(name).is_some()))
        });
    }

    /// Starts what is new in `config`, and restarts what has changed.
    pub fn apply(&mut self, config: &Task, around: &Surroundings<'_>) -> Result<()> {
        let intervals = config.destinations.iter().map(|(_, destination)| destination.batch().interval.0);
        self.live.set_shortest_interval(intervals.min().unwrap_or_default());
        // Every cursor is stored before any thread can append or clean, or a new one would miss records.
        let is_first = self.live.queue.consumer_names().is_empty();
        for (name, destination) in config.destinations.iter() {
            self.live.queue.consumer(name, consumer_options(destination, is_first))?;
        }
        for (name, destination) in config.destinations.iter() {
            let digest = digest((destination.digest, config.processors.digest, config.labels.to_pairs()));
            if !self.destinations.get(&**name).is_some_and(|running| running.slot.runs(digest)) {
                self.start_destination(name, digest, config, destination, around)?;
            }
        }
        for (name, source) in config.sources.iter() {
            let reads_files = matches!(source.1, source::Kind::File(_) | source::Kind::Container(_));
            let digest = digest((source.digest, reads_files.then_some(around.own_folders)));
            if !self.sources.get(&**name).is_some_and(|slot| slot.runs(digest)) {
                self.start_source(name, digest, source, around).with_context(|| format!("source {name}"))?;
            }
        }
        self.live.announce();
        Ok(())
    }

    fn start_source(
        &mut self,
        name: &str,
        digest: u64,
        config: &SourceConfig,
        around: &Surroundings<'_>,
    ) -> Result<()> {
        let span = tracing::error_span!("source", task = %self.name, source = %name);
        let slot = self.sources.entry(name.to_owned()).or_default();
        SourceMetrics::new(&slot.metrics);
        let (task, name, config, live) = (self.name.clone(), name.to_owned(), config.clone(), self.live.clone());
        let (metrics, own_folders, once) =
            (slot.metrics.clone(), around.own_folders.to_vec(), around.mode == Mode::Once);
        let failure = slot.failure.clone();
        let build = move |stop: &Stop| -> Result<(Box<dyn Source>, source::Context)> {
            let cx = source::Context {
                task: task.clone(),
                name: name.clone(),
                intake: Intake::new(live.clone(), &name, &config.0, &metrics, stop.clone()),
                once,
                own_folders: own_folders.clone(),
                metrics: metrics.clone(),
                failure: failure.clone(),
                stop: stop.clone(),
            };
            Ok((config.1.parts().1.build(&cx)?, cx))
        };
        let stop = around.stop.child();
        let mut built = around.starting.then(|| span.in_scope(|| build(&stop.child()))).transpose()?;
        slot.start(digest, stop, span, if once { OnFailure::End } else { OnFailure::Retry }, move |stop| {
            let (source, cx) = built.take().map_or_else(|| build(stop), Ok)?;
            *cx.failure.lock() = None;
            let outcome = source.run(&cx);
            cx.stop.stop();
            outcome
        })
    }

    fn start_destination(
        &mut self,
        name: &str,
        digest: u64,
        task: &Task,
        config: &DestinationConfig,
        around: &Surroundings<'_>,
    ) -> Result<()> {
        let span = tracing::error_span!("destination", task = %self.name, destination = %name);
        let RunningDestination { slot, status } = self.destinations.entry(name.to_owned()).or_default();
        let cx = destination::Context {
            task: self.name.clone(),
            name: name.to_owned(),
            batch: config.batch(),
            queue: Some(self.live.queue.clone()),
            work_dir: work_dir(around.data_dir, &self.name, name),
            metrics: slot.metrics.clone(),
            stop: Stop::default(),
        };
        let consumer = self.live.queue.consumer(name, consumer_options(config, false))?;
        let (task, config, live, status) = (task.clone(), config.clone(), self.live.clone(), status.clone());
        let will_drain = around.mode == Mode::Once;
        let (metrics, failure) = (DeliveryMetrics::new(&slot.metrics), slot.failure.clone());
        slot.start(digest, around.stop.child(), span, OnFailure::Retry, move |stop| {
            let (kind, settings) = config.1.parts();
            let parts = Parts {
                consumer: consumer.clone(),
                live: live.clone(),
                will_drain,
                kind,
                destination: settings.build(&destination::Context { stop: stop.clone(), ..cx.clone() })?,
                pipeline: task.pipeline(Some(&config))?,
                policy: (&config).into(),
                status: status.clone(),
                metrics: metrics.clone(),
                stop: stop.clone(),
            };
            *failure.lock() = None;
            deliver(Delivery::new(parts, Now::read()), &live, stop)
        })
    }

    /// Stops every source and destination, and says whether they all ended in time.
    pub fn halt_by(&mut self, deadline: Instant) -> bool {
        self.retire(None);
        let mut slots =
            self.sources.values_mut().chain(self.destinations.values_mut().map(|running| &mut running.slot));
        slots.all(|slot| slot.halt_by(deadline))
    }

    /// [`Self::halt_by`], then a last commit of what the sources appended.
    pub fn close(mut self, deadline: Instant) -> bool {
        let ended = self.halt_by(deadline);
        self.live.close();
        self.commits.join().is_ok() && ended
    }
}

fn deliver(mut delivery: Delivery, live: &LiveQueue, stop: &Stop) -> Result<()> {
    let mut changes = live.changes();
    loop {
        stop.check()?;
        changes.mark_unchanged();
        match delivery.step(Now::read()) {
            Next::Again => {}
            Next::Moved => live.clean(),
            Next::Wait(None) => stop.block_on(changes.changed())??,
            Next::Wait(Some(until)) => {
                stop.block_until(until, changes.changed())?;
            }
        }
    }
}

/// A slot that is no longer wanted stays until its thread ends, so that a successor of the same name can wait for it.
fn keep(slot: &mut Slot, wanted: bool) -> bool {
    if !wanted {
        slot.halt();
    }
    wanted || !slot.has_ended()
}

/// The first destinations of a queue get all it holds: nobody else will.
fn consumer_options(config: &DestinationConfig, is_first: bool) -> ConsumerOptions {
    let letters = config.0.input == Input::DeadLetters;
    ConsumerOptions {
        input: if letters { shipq_storage::Input::DeadLetters } else { shipq_storage::Input::Records },
        start: if is_first || letters || config.0.start_at == StartAt::Beginning {
            Start::Beginning
        } else {
            Start::End
        },
        skippable: config.0.when_queue_full == WhenQueueFull::Skip,
    }
}

fn digest(parts: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    parts.hash(&mut hasher);
    hasher.finish()
}
