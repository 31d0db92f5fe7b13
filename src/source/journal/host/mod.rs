//! Follows this host's journal, and queues its entries together with the cursor after them.
//!
//! It has one cursor for all its files, because journald copies entries from /run to /var as it boots.

mod folders;

use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
pub use folders::HOST_FOLDERS;
use shipq_storage::StateUpdate;

use super::block::Block;
use super::cursor::{self, Resumed};
use super::export::Entry;
use super::health::Health;
use super::journalctl::Journalctl;
use super::{Config, StartAt};
use crate::pace::backoff;
use crate::source::Context;
use crate::source::file::track::State;
use crate::source::wait::readable_within;
use crate::stop::Stop;

const KEY: &[u8] = b"local";
const TITLE: &str = "this host's journal";
/// How long the first record of a block waits for others.
const GATHER: Duration = Duration::from_millis(20);
/// How long a cursor that has passed only unwanted entries goes unsaved.
const SAVE_CURSOR_AFTER: Duration = Duration::from_secs(5);
/// A running journalctl skips vacuumed files without a word, so after a hold this long a new one checks the cursor.
const RECHECK_AFTER_HOLD: Duration = Duration::from_secs(5);

/// The saved cursor or, with none, where `start_at: end` starts if the journal can be read.
pub fn first_cursor(config: &Config, state: &State, stop: &Stop) -> Option<String> {
    let saved = state.iter().find(|(key, _)| key == KEY).map(|(_, cursor)| String::from_utf8_lossy(cursor).into());
    let end = || folders::check_access().and_then(|()| last_cursor(stop)).ok();
    saved.or_else(|| (config.start_at == StartAt::End).then(end)?)
}

/// Empty if the journal is.
fn last_cursor(stop: &Stop) -> Result<String> {
    Journalctl::cursor(None, &folders::matches(), stop)
}

fn arguments_from(cursor: Option<&str>) -> Vec<String> {
    folders::matches().into_iter().chain(cursor.map(|cursor| format!("--cursor={cursor}"))).collect()
}

pub struct Follower<'a> {
    config: &'a Config,
    cx: &'a Context,
    stop: &'a Stop,
    health: &'a Health<'a>,
    /// The last entry read. Empty before the first, and `None` until `start_at` has been applied.
    cursor: Option<String>,
    block: Block<'a>,
    /// When the records and the cursor above must be queued.
    due: Option<Instant>,
}

/// How a run of journalctl ended. An error of the queue is returned around this.
enum Ended {
    Finished,
    Held,
    Failed(anyhow::Error),
}

impl<'a> Follower<'a> {
    pub fn new(config: &'a Config, cx: &'a Context, stop: &'a Stop, health: &'a Health<'a>) -> Self {
        let block = Block::new(&cx.intake, &config.units, None);
        Self { config, cx, stop, health, cursor: None, block, due: None }
    }

    /// A journal that can't be read is tried again here, so that the others go on.
    pub fn run(mut self, first_cursor: Option<String>) -> Result<()> {
        self.due = first_cursor.is_some().then(Instant::now);
        self.cursor = first_cursor;
        let mut failures = 0;
        while !self.stop.is_stopped() {
            let before = self.cursor.clone();
            let error = match self.attempt(failures > 0)? {
                Ended::Held => continue,
                Ended::Finished if self.cx.once || self.stop.is_stopped() => break,
                Ended::Finished => anyhow!("journalctl ended by itself"),
                Ended::Failed(error) => error,
            };
            let error = error.context(format!("cannot read {TITLE}"));
            if self.cx.once {
                return Err(error);
            }
            failures = if self.cursor == before { failures + 1 } else { 1 };
            self.health.set(TITLE, Some(&error));
            self.stop.sleep(backoff(failures)).ok();
        }
        Ok(())
    }

    fn attempt(&mut self, has_failed: bool) -> Result<Ended> {
        // A new start is saved at once, so that what is written while the daemon is down isn't skipped as well.
        self.flush()?;
        match self.probe(has_failed).and_then(|()| self.new_start()) {
            _ if self.stop.is_stopped() => return Ok(Ended::Finished),
            Ok(None) => {}
            Ok(start) => {
                (self.cursor, self.due) = (start, Some(Instant::now()));
                self.flush()?;
            }
            Err(error) => return Ok(Ended::Failed(error)),
        }
        self.health.set(TITLE, None);
        let saved = self.cursor.clone().filter(|cursor| !cursor.is_empty());
        let mut arguments = arguments_from(saved.as_deref());
        arguments.push("--no-tail".to_owned());
        arguments.extend((!self.cx.once).then(|| "--follow".to_owned()));
        let ended = match Journalctl::start(None, &arguments, self.stop) {
            Ok(journalctl) => self.read(journalctl, saved)?,
            Err(error) => Ended::Failed(error),
        };
        self.flush()?;
        Ok(ended)
    }

    /// A journal that is followed may have nothing to say, so one that has failed must first answer a question.
    fn probe(&self, has_failed: bool) -> Result<()> {
        folders::check_access()?;
        if has_failed {
            last_cursor(self.stop)?;
        }
        Ok(())
    }

    /// The cursor to start from, if there is none or it is of no use.
    fn new_start(&self) -> Result<Option<String>> {
        match self.cursor.as_deref() {
            None if self.config.start_at == StartAt::Beginning => Ok(Some(String::new())),
            None => last_cursor(self.stop).map(Some),
            Some(saved) if !saved.is_empty() && self.lies_in_the_future(saved)? => {
                self.health.report_gap(
                    TITLE,
                    "it has been replaced by one with earlier times; reading that from its beginning",
                );
                Ok(Some(String::new()))
            }
            Some(_) => Ok(None),
        }
    }

    /// A host that keeps its journal in memory and boots with its clock behind would be skipped until it caught up.
    fn lies_in_the_future(&self, saved: &str) -> Result<bool> {
        if !Journalctl::cursor(None, &arguments_from(Some(saved)), self.stop)?.is_empty() {
            return Ok(false);
        }
        let last = last_cursor(self.stop)?;
        Ok(cursor::is_earlier_stranger(&last, saved))
    }

    fn read(&mut self, mut journalctl: Journalctl, mut saved: Option<String>) -> Result<Ended> {
        let mut entry = Entry::default();
        loop {
            if self.is_time_to_flush(&journalctl)? {
                let started = Instant::now();
                self.flush()?;
                if started.elapsed() >= RECHECK_AFTER_HOLD {
                    return Ok(Ended::Held);
                }
            }
            match journalctl.read(&mut entry, self.config.max_record_size.0 as usize) {
                Ok(true) => {}
                Ok(false) => return Ok(Ended::Finished),
                Err(error) => return Ok(Ended::Failed(error)),
            }
            if !entry.cursor().is_empty() && saved.take().is_none_or(|saved| self.is_new(&saved, entry.cursor())) {
                self.take(&entry);
            }
        }
    }

    /// Waits for more output, but no longer than what has been read may wait.
    fn is_time_to_flush(&self, journalctl: &Journalctl) -> Result<bool> {
        let Some(due) = self.due else { return Ok(false) };
        if self.block.is_full() {
            return Ok(true);
        }
        if !journalctl.output.buffer().is_empty() {
            return Ok(false);
        }
        let left = due.saturating_duration_since(Instant::now());
        Ok(left.is_zero() || !readable_within(journalctl.output.get_ref(), left)?)
    }

    /// Judges the first entry after a restart.
    fn is_new(&self, saved: &str, first: &str) -> bool {
        let resumed = cursor::resumed(saved, first);
        if let Resumed::AfterGap(missing) = resumed {
            let count = missing.map_or("an unknown number of".to_owned(), |count| count.to_string());
            self.health.report_gap(TITLE, &format!("{count} entries were vacuumed unread; going on from the next"));
        }
        resumed != Resumed::AtSaved
    }

    fn take(&mut self, entry: &Entry) {
        entry.cursor().clone_into(self.cursor.get_or_insert_default());
        let was_empty = self.block.is_empty();
        self.block.add(entry);
        if was_empty && !self.block.is_empty() {
            self.due = Some(Instant::now() + GATHER);
        }
        self.due.get_or_insert_with(|| Instant::now() + SAVE_CURSOR_AFTER);
    }

    fn flush(&mut self) -> Result<()> {
        if self.due.take().is_none() {
            return Ok(());
        }
        self.block.append(&[StateUpdate { key: KEY.into(), value: self.cursor.clone().map(String::into_bytes) }])
    }
}
