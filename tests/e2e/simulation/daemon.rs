//! One life of the process: what it holds in memory, and what its sources do.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use anyhow::{Result, ensure};
use shipq::config::{Interval, Size};
use shipq::deliver::{Delivery, DeliveryMetrics, Next, Parts, Policy, Status};
use shipq::destination::BatchLimits;
use shipq::live_queue::LiveQueue;
use shipq::metrics::Scope;
use shipq::process::{Ambient, Pipeline};
use shipq::record::Format;
use shipq::stop::Stop;
use shipq_storage::*;

use super::destinations::Model;
use super::scenario::{FILES, Name, PER_SOURCE, Settings, TICK, line};
use super::world::World;

pub const QUEUE_DIR: &str = "/data/queues/app";

static PIPELINES: LazyLock<[Pipeline; 2]> = LazyLock::new(|| {
    let filter: Vec<_> = shipq::config::from_yaml("[{type: filter, keep: '$_raw != DEBUG'}]", Path::new("/")).unwrap();
    [Pipeline::new, Pipeline::for_dead_letters].map(|build| build(&filter, None, &[], Ambient::default()).unwrap())
});

pub struct Daemon {
    pub queue: Arc<Queue>,
    deliveries: BTreeMap<Name, (Delivery, Arc<Status>)>,
    /// The file sources that are running, each with the next line it will read.
    files: BTreeMap<usize, (Appender, u64)>,
    listener: Option<Appender>,
    unanswered: Vec<(Ticket, std::ops::Range<u64>)>,
}

impl Daemon {
    pub fn start(world: &mut World) -> Result<Self, Error> {
        let queue = DataFolder::open(Arc::new(world.fs.clone()), "/data")?.open_queue("app", world.scenario.limits)?;
        let (deliveries, files, listener, unanswered) = Default::default();
        let mut daemon = Self { queue, deliveries, files, listener, unanswered };
        for name in world.scenario.destinations.clone() {
            let settings = Settings::draw(&world.scenario, &mut world.rng);
            daemon.start_destination(world, name, settings)?;
        }
        Ok(daemon)
    }

    /// Starts it, or replaces the one that is running as a reload would.
    pub fn start_destination(&mut self, world: &World, name: Name, settings: Settings) -> Result<(), Error> {
        let input = if name == Name::Failed { Input::DeadLetters } else { Input::Records };
        let options = ConsumerOptions { input, start: Start::Beginning, skippable: name == Name::Skipper };
        let interval = Interval(if settings.waits { TICK * 3 / 2 } else { Duration::ZERO });
        let status = Arc::new(Status::default());
        let parts = Parts {
            consumer: self.queue.consumer(name.text(), options)?,
            live: LiveQueue::new(self.queue.clone()),
            will_drain: false,
            kind: "model",
            destination: Model { name, picky: settings.picky, fs: world.fs.clone(), servers: world.servers.clone() }
                .boxed(),
            pipeline: PIPELINES[usize::from(name == Name::Failed)].clone(),
            policy: Policy {
                batch: BatchLimits { size: Size(settings.batch_bytes), interval },
                give_up_after: settings.gives_up.then(|| TICK * 3 / 2),
                bytes_per_second: None,
            },
            status: status.clone(),
            metrics: METRICS.with(Clone::clone),
            stop: Stop::default(),
        };
        self.deliveries.insert(name, (Delivery::new(parts, world.now()), status));
        Ok(())
    }

    pub fn stop_sources(&mut self) {
        self.files.clear();
        self.listener = None;
    }

    pub fn deliver(&mut self, world: &mut World, name: Name) -> Next {
        let (delivery, status) = self.deliveries.get_mut(&name).unwrap();
        let next = delivery.step(world.now());
        let error = status.error.lock().clone();
        world.trace(format_args!(
            "{name:?}: {}, {error:?}",
            if matches!(next, Next::Wait(_)) { "waits" } else { "goes on" }
        ));
        if error.is_some_and(|error| error.contains("reached their limit")) {
            world.note("letters full");
        }
        if next == Next::Moved {
            self.queue.clean(world.fs.now_us()).ok();
        }
        next
    }

    /// Reads the next lines of a file, from the stored position if the source has to start first.
    pub fn read_file(&mut self, world: &mut World, file: usize) -> Result<()> {
        let Some((appender, next)) = self.files.remove(&file).or_else(|| self.resume(file)) else { return Ok(()) };
        ensure!(next >= world.oracle.done[file], "{} is back at {next}, before lines that it called done", FILES[file]);
        let (first, count) = (PER_SOURCE * file as u64, world.rng.u64(..7));
        let position = StateUpdate { key: Vec::new(), value: Some((next + count).to_le_bytes().to_vec()) };
        let numbers = first + next..first + next + count;
        match append(world, &appender, numbers.clone(), &[position]) {
            Ok(Some(ticket)) => {
                self.unanswered.push((ticket, numbers));
                self.files.insert(file, (appender, next + count));
            }
            Ok(None) => drop(self.files.insert(file, (appender, next))),
            Err(_) => {}
        }
        Ok(())
    }

    fn resume(&self, file: usize) -> Option<(Appender, u64)> {
        Some((self.queue.appender(FILES[file]), self.stored_position(file).ok()?))
    }

    pub fn stored_position(&self, file: usize) -> Result<u64, Error> {
        let state = self.queue.source_state(FILES[file])?;
        Ok(state.first().map_or(0, |(_, value)| u64::from_le_bytes(value[..].try_into().unwrap())))
    }

    /// Takes a request from a sender that never sends it again.
    pub fn receive(&mut self, world: &mut World) {
        let appender = self.listener.take().unwrap_or_else(|| self.queue.appender("http"));
        let numbers = world.oracle.new_request(world.rng.u64(1..5));
        if let Ok(ticket) = append(world, &appender, numbers.clone(), &[]) {
            self.unanswered.extend(ticket.map(|ticket| (ticket, numbers)));
            self.listener = Some(appender);
        }
    }

    pub fn commit(&mut self, world: &mut World) {
        let committed = self.queue.commit();
        world.trace(format_args!("commit: {committed:?}, end {}", self.queue.stats().end));
        self.unanswered.retain(|(ticket, numbers)| {
            let answer = self.queue.is_committed(*ticket);
            if answer == Ok(true) {
                world.oracle.acknowledge(numbers.clone());
            }
            answer == Ok(false)
        });
    }
}

thread_local! {
    static METRICS: DeliveryMetrics = DeliveryMetrics::new(&Scope::default());
}

/// Appends the lines as one block or two. `None` means that the queue is full.
fn append(
    world: &mut World,
    appender: &Appender,
    numbers: std::ops::Range<u64>,
    updates: &[StateUpdate],
) -> Result<Option<Ticket>, AppendError> {
    let (mut data, mut spans) = (String::new(), Vec::new());
    for line in numbers.clone().map(line) {
        spans.push(Span { start: data.len() as u32, len: line.len() as u32 });
        data += &(line + "\n");
    }
    let origin = Origin { format: Format::Text.code(), ..Origin::default() };
    let (front, back) = spans.split_at(world.rng.usize(..=spans.len()));
    let blocks = [front, back].map(|spans| NewBlock {
        origin: &origin,
        received_us: world.fs.now_us(),
        data: data.as_bytes(),
        spans,
    });
    let appended = appender.append(&blocks, updates);
    world.trace(format_args!("append {numbers:?}: {appended:?}"));
    match appended {
        Err(AppendError::Full) => {
            world.note("queue full");
            Ok(None)
        }
        Err(AppendError::Reset) => {
            world.note("source reset");
            Err(AppendError::Reset)
        }
        other => other.map(Some),
    }
}
