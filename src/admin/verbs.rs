//! Carries out a request. The daemon's lock is held only to find things, never while answering at length.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context as _, Result, bail, ensure};
use shipq_storage::{Position, Queue, Range, Stream};

use super::{Point, Replies, Request, records, reply};
use crate::daemon::{Part, PartKind, Shared};
use crate::deliver::Flush;
use crate::source::file::Survey;

pub fn execute(daemon: &Shared, request: Request, replies: &mut dyn Replies) -> Result<()> {
    let queue = |task: &str| daemon.lock().queue(task);
    // For changes that consumers and sources may be waiting for.
    let changed = |task: &str| {
        let live = daemon.lock().live_queue(task);
        live.inspect(|live| live.clean());
    };
    match request {
        Request::Inspect => {
            let inspection = daemon.lock().inspect()?;
            reply(replies, &inspection)
        }
        Request::Locate { task, point } => reply(replies, &locate(&*queue(&task)?, point)?.record),
        Request::Peek { task, from, destination, limit } => {
            let queue = queue(&task)?;
            let start = match (from, destination) {
                (Some(point), _) => locate(&queue, point)?,
                (None, Some(name)) => queue.stored_consumer(&name)?.pending(Stream::Records).range.start,
                (None, None) => queue.stats().undelivered.start,
            };
            records::peek(&queue, start, limit, replies)
        }
        Request::Tap { task, destination, filter } => {
            records::tap(daemon, &task, destination.as_deref(), filter.as_deref(), replies)
        }
        Request::SourceState { task, source } => {
            reply(replies, &queue(&task)?.source_state(&source)?).inspect(|()| changed(&task))
        }
        Request::Seek { task, source, file, offset } => seek(daemon, &task, &source, file.as_ref(), offset),
        Request::ListLetters { task, filter } => reply(replies, &queue(&task)?.list_letters(&filter)?),
        Request::ExportLetters { task, filter } => records::export(&queue(&task)?, &filter, replies),
        Request::ReplayLetters { task, filter } => {
            reply(replies, &queue(&task)?.replay_letters(&filter).inspect(|_| changed(&task))?)
        }
        Request::PurgeLetters { task, filter } => {
            reply(replies, &queue(&task)?.purge_letters(&filter).inspect(|_| changed(&task))?)
        }
        Request::Verify { task } => reply(replies, &queue(&task)?.verify()?),
        Request::Repair { task } => reply(replies, &queue(&task)?.repair().inspect(|_| changed(&task))?),
        Request::Rewind { task, destination, to } => {
            let queue = queue(&task)?;
            Ok(queue.stored_consumer(&destination)?.rewind(queue.position_at(to)?).inspect(|()| changed(&task))?)
        }
        Request::Restage { task, destination } => reply(replies, &restage(daemon, &task, &destination)?),
        Request::SetPaused { task, destination, paused } => {
            Ok(queue(&task)?.stored_consumer(&destination)?.set_paused(paused).inspect(|()| changed(&task))?)
        }
        Request::Flush { task, destination } => flush(daemon, &task, &destination, replies),
        Request::Adopt { old, new } => daemon.lock().adopt(&old, &new),
        Request::Drop(part) => {
            daemon.lock().drop_state(&part)?;
            if part.kind == PartKind::Destination {
                queue(&part.task)?.clean(crate::host::now_us())?;
            }
            Ok(())
        }
    }
}

fn seek(daemon: &Shared, task: &str, source: &str, file: &Path, offset: u64) -> Result<()> {
    daemon.lock().while_stopped(&Part::new(PartKind::Source, task, source), |daemon| {
        let queue = daemon.queue(task)?;
        queue.commit()?;
        let survey = Survey::take(&queue.source_state(source)?, daemon.config().as_deref(), task, source)?;
        let plan = survey.with_context(|| format!("{source} is not a source of files"))?.seek(file, offset)?;
        queue.appender(source).append(&[], &plan.updates)?;
        queue.commit()?;
        Ok(queue.checkpoint()?)
    })
}

fn restage(daemon: &Shared, task: &str, destination: &str) -> Result<u64> {
    daemon.lock().while_stopped(&Part::new(PartKind::Destination, task, destination), |daemon| {
        let consumer = daemon.queue(task)?.stored_consumer(destination)?;
        let intent = consumer.settle()?.intent.with_context(|| format!("{destination} has no pending batch"))?;
        consumer.discard()?;
        Ok(intent.range.records())
    })
}

fn locate(queue: &Queue, point: Point) -> Result<Position> {
    let stats = queue.stats();
    match point {
        Point::Start => Ok(stats.start),
        Point::ReceivedUs(time_us) => Ok(queue.position_at_time(time_us)?),
        Point::Position(record) => {
            let (start, end) = (stats.start.record, stats.end.record);
            ensure!(
                (start..=end).contains(&record),
                "there is no position {record}: the queue runs from {start} to {end}"
            );
            Ok(queue.position_at(record)?)
        }
    }
}

fn flush(daemon: &Shared, task: &str, destination: &str, replies: &mut dyn Replies) -> Result<()> {
    let running = {
        let daemon = daemon.lock();
        daemon.live_queue(task).zip(daemon.delivery_status(task, destination))
    };
    let (live, status) =
        running.with_context(|| format!("no daemon is delivering to {destination}; `shipq run --once` does"))?;
    live.queue.commit()?;
    let consumer = live.queue.stored_consumer(destination)?;
    let pending = || [consumer.input().stream(), Stream::Replay].map(|stream| consumer.pending(stream).range);
    let due = pending();
    let is_waiting = |(now, due): (&Range, &Range)| now.start.record < due.end.record && !now.is_empty();
    *status.flush.lock() = Flush::Asked;
    live.announce();
    while pending().iter().zip(&due).any(is_waiting) {
        let is_running = daemon.lock().delivery_status(task, destination).is_some();
        ensure!(is_running, "{destination} has been stopped, and the data stays queued");
        ensure!(!consumer.state().paused, "{destination} is paused; `qctl resume` releases it");
        if *status.flush.lock() == Flush::Failed {
            bail!(
                "{destination} is failing, and the data stays queued: {}",
                status.error.lock().as_deref().unwrap_or("?")
            );
        }
        replies.flush()?;
        std::thread::sleep(Duration::from_millis(20));
    }
    reply(replies, &due.iter().map(|range| range.records()).sum::<u64>())
}
