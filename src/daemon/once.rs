//! `shipq run --once`: read what the sources hold, deliver it, and say what happened.

use std::collections::HashMap;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::task::RunningTask;
use super::{Daemon, Mode, signals};
use crate::admin::report::{DestinationReport, SourceState, TaskReport};
use crate::config::Config;
use crate::deliver::{DeliveryMetrics, State};

/// A queue that stays full this long, with no destination left to wait for, will not be cleaned any further.
const JAM_PATIENCE: Duration = Duration::from_secs(5);

/// The state of a run, for its progress bar and its summary.
#[derive(Debug, Default)]
pub struct Progress {
    pub read_records: u64,
    pub read_bytes: u64,
    pub unread_bytes: u64,
    pub destinations: Vec<Delivered>,
    /// Why the run has failed or will fail.
    pub problems: Vec<String>,
    done: bool,
}

/// What one destination got in this run.
#[derive(Debug)]
pub struct Delivered {
    pub task: String,
    pub report: DestinationReport,
    pub records: u64,
    pub filtered: u64,
    pub dead_letters: u64,
    pub lost: u64,
}

pub fn run(config: Config, patience: Duration, mut show: impl FnMut(&Progress)) -> Result<Progress> {
    let (stop, _hangups) = signals::listen(1)?;
    let (daemon, _admin) = Daemon::start(config, Mode::Once, stop.clone())?;
    let (mut watch, started) = (Watch { patience, last_moved: HashMap::new() }, Instant::now());
    let mut was_done = false;
    let mut progress = loop {
        let progress = watch.look(&daemon.lock())?;
        // Twice in a row, since one destination's last batch can make dead letters for another to ship.
        if (progress.done && was_done) || stop.is_stopped() {
            break progress;
        }
        was_done = progress.done;
        if !was_done {
            show(&progress);
            std::thread::sleep((started.elapsed() / 50).clamp(Duration::from_millis(2), Duration::from_millis(50)));
        }
    };
    if !progress.done {
        progress.problems.push("interrupted; the next run goes on from here".to_owned());
    }
    daemon.lock().shut_down();
    Ok(progress)
}

struct Watch {
    patience: Duration,
    /// For each destination, a sign of its progress and when that last changed.
    last_moved: HashMap<(String, String), ([u64; 3], Instant)>,
}

impl Watch {
    fn look(&mut self, daemon: &Daemon) -> Result<Progress> {
        let mut progress = Progress { done: true, ..Progress::default() };
        for (name, task) in &daemon.tasks {
            let mut report = daemon.inspect_task(name)?;
            let reading = |state| matches!(state, SourceState::Reading | SourceState::Held);
            let all_read = task.sources.values().all(|slot| slot.has_ended())
                && !report.sources.iter().any(|source| reading(source.state));
            if all_read && start_draining(task)? {
                report = daemon.inspect_task(name)?;
            }
            add_sources(&mut progress, &report);

            let (waiting, stuck) = self.add_destinations(&mut progress, name, task, report.destinations);
            let jammed = report.queue.full && !waiting && (stuck || task.destinations.is_empty());
            let jammed_for = self.still_for(name, "", [report.queue.end, report.queue.start, 0], !jammed);
            if jammed_for > self.patience.min(JAM_PATIENCE) {
                let problem = format!("the queue of task {name} is full, so its sources were not read to the end");
                progress.problems.push(problem);
            } else {
                progress.done &= all_read && !waiting;
            }
        }
        Ok(progress)
    }

    /// Tells whether any of them is worth waiting for, and whether any is stuck.
    fn add_destinations(
        &mut self,
        progress: &mut Progress,
        name: &str,
        task: &RunningTask,
        reports: Vec<DestinationReport>,
    ) -> (bool, bool) {
        let (mut waiting, mut stuck) = (false, false);
        for report in reports {
            let Some(running) = task.destinations.get(&report.name) else {
                stuck |= report.lag_records > 0;
                continue;
            };
            if let Some(problem) = self.trouble(name, &report, running.status.runs_encoded.load(Relaxed)) {
                stuck = true;
                progress.problems.push(problem);
            } else {
                // Until it is idle, it may still be counting its last batch or doing upkeep.
                let rests = matches!(*running.status.state.lock(), State::Idle | State::Paused);
                waiting |= report.lag_records > 0 || (!rests && running.slot.failure.lock().is_none());
            }
            let metrics = DeliveryMetrics::new(&running.slot.metrics);
            progress.destinations.push(Delivered {
                task: name.to_owned(),
                report,
                records: metrics.delivered.get(),
                filtered: metrics.filtered.get(),
                dead_letters: metrics.dead_lettered.get(),
                lost: metrics.lost.get(),
            });
        }
        (waiting, stuck)
    }

    /// Why it is no use waiting for a destination any longer.
    fn trouble(&mut self, task: &str, destination: &DestinationReport, runs_encoded: u64) -> Option<String> {
        let DestinationReport { name, state, lag_records, position, delivered, last_error, .. } = destination;
        let at_ease = *lag_records == 0 || matches!(state, State::Batching | State::Throttled);
        // Encoding the same batch for each retry is not progress.
        let sign = [*position, *delivered, if *state == State::Retrying { 0 } else { runs_encoded }];
        let why = match (self.still_for(task, name, sign, at_ease) > self.patience, last_error) {
            _ if *state == State::Paused && *lag_records > 0 => "is paused (see qctl resume)".to_owned(),
            (false, _) => return None,
            (true, error) => {
                let patience = humantime::format_duration(self.patience);
                format!("made no progress for {patience} ({})", error.as_deref().unwrap_or("it does not answer"))
            }
        };
        Some(format!("destination {name} of task {task} {why}; {lag_records} records are still queued"))
    }

    /// How long `sign` has stayed the same, with no ease in between.
    fn still_for(&mut self, task: &str, name: &str, sign: [u64; 3], at_ease: bool) -> Duration {
        let last = self.last_moved.entry((task.to_owned(), name.to_owned())).or_insert((sign, Instant::now()));
        if at_ease || last.0 != sign {
            *last = (sign, Instant::now());
        }
        if at_ease { Duration::ZERO } else { last.1.elapsed() }
    }
}

/// Commits what the sources have read and ends the batches. Tells whether that is news.
fn start_draining(task: &RunningTask) -> Result<bool> {
    task.live.queue.commit()?;
    let is_news = task.destinations.values().filter(|to| !to.status.drain.swap(true, Relaxed)).count() > 0;
    if is_news {
        task.live.announce();
    }
    Ok(is_news)
}

fn add_sources(progress: &mut Progress, task: &TaskReport) {
    for source in &task.sources {
        progress.read_records += source.records;
        progress.read_bytes += source.bytes;
        progress.unread_bytes += source.unread_bytes;
        if let Some(error) = &source.last_error {
            progress.problems.push(format!("source {} of task {} failed: {error}", source.name, task.name));
        }
    }
}
