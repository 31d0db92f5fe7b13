//! Follows the journals of `paths`, each file by itself.
//!
//! journalctl merges files by time, and passes over an entry that arrives after later ones, as those of a second host
//! do. Within one file, sequence numbers only grow. So each file has a position, and its header tells when it has more.

mod header;
mod positions;
mod shelf;

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use header::{Header, Id};
use positions::{Positions, Start};
use shelf::Shelf;

use super::block::Block;
use super::cursor::{self, Resumed};
use super::export::Entry;
use super::health::Health;
use super::journalctl::Journalctl;
use super::{Config, StartAt};
use crate::host::now_us;
use crate::source::Context;
use crate::source::file::select::Listing;
use crate::source::file::track::State;
use crate::source::file::watch::Watcher;
use crate::stop::Stop;

/// Each run of journalctl costs milliseconds, so entries are left to gather for this long after it, up to a sweep.
const PAUSE: Duration = Duration::from_millis(250);
/// How often to look with and without inotify.
const SWEEP: Duration = Duration::from_secs(5);
const POLL: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_secs(10);

/// A run of journalctl that did not reach a file's end. It isn't repeated until the file changes or, if it failed, is due.
struct Attempt {
    header: Header,
    failure: Option<(Instant, String)>,
}

pub struct Reader {
    config: Config,
    positions: Positions,
    /// Archives that have been read to their end.
    finished: HashMap<PathBuf, Id>,
    attempts: HashMap<Id, Attempt>,
    /// Of this round.
    runs: u32,
    has_moved: bool,
}

fn title(path: &Path) -> String {
    format!("the journal at {}", path.display())
}

impl Reader {
    /// Applies `start_at` before the daemon says that it is ready, so that whatever is logged from then on ships.
    pub fn new(config: &Config, state: &State) -> Result<Self> {
        let (positions, finished, attempts) = (Positions::load(state)?, HashMap::new(), HashMap::new());
        let mut reader = Self { config: config.clone(), positions, finished, attempts, runs: 0, has_moved: false };
        for path in &config.paths {
            if let Start::Unknown = reader.positions.start_of(path) {
                reader.begin(path, &Shelf::look(path, |_| false, &mut Listing::default()));
            }
        }
        Ok(reader)
    }

    pub fn run(mut self, cx: &Context, stop: &Stop, health: &Health) -> Result<()> {
        let mut watcher = (!cx.once).then(Watcher::new);
        loop {
            let mut watched = Listing::default();
            let errors = self.round(cx, stop, health, &mut watched)?;
            let Some(watcher) = &mut watcher else {
                if self.has_moved {
                    continue;
                }
                return errors.into_iter().flatten().next().map_or(Ok(()), Err);
            };
            self.config.paths.iter().zip(errors).for_each(|(path, error)| health.set(&title(path), error.as_ref()));
            let (is_new_ground, pause) = (watcher.follow(&watched, true), (PAUSE * self.runs.max(1)).min(SWEEP));
            let longest = pause.max(match watcher.polls() {
                _ if is_new_ground => PAUSE,
                true => POLL,
                false => SWEEP,
            });
            stop.block_on(async {
                tokio::select! {
                    Some(()) = watcher.changed_after(pause) => {}
                    () = tokio::time::sleep(longest) => {}
                }
            })?;
            watcher.changes();
        }
    }

    /// Queues what the files hold now, and returns what is wrong with each path. Its own errors are the queue's.
    fn round(&mut self, cx: &Context, stop: &Stop, health: &Health, watched: &mut Listing) -> Result<Errors> {
        (self.runs, self.has_moved) = (0, false);
        let (Config { paths, units, .. }, mut present) = (self.config.clone(), HashSet::new());
        let mut shelves: Vec<_> = paths.iter().map(|path| self.look(path, &mut present, watched)).collect();
        for (path, shelf) in paths.iter().zip(&mut shelves) {
            // A file that is renamed while its folder is being listed can be left out.
            if shelf.error.is_none() && !self.positions.missing(path, &present).is_empty() {
                *shelf = self.look(path, &mut present, watched);
                let missing = if shelf.error.is_none() { self.positions.missing(path, &present) } else { Vec::new() };
                for _ in missing.into_iter().filter(|&id| self.positions.lose(id, now_us())) {
                    health.report_gap(&title(path), "a file was vacuumed before it was known to be read to its end");
                }
            }
        }
        self.positions.forget_old(now_us());
        self.finished.retain(|_, id| present.contains(id));
        self.attempts.retain(|id, _| present.contains(id));
        let mut errors = Vec::new();
        for (path, Shelf { files, mut error, is_partial, .. }) in paths.iter().zip(shelves) {
            let mut block = Block::new(&cx.intake, &units, Some(path.display().to_string()));
            self.save(&mut block)?;
            for (file, header) in &files {
                let failure = self.serve(path, file, *header, &mut block, stop)?;
                error = error.or(failure.map(|cause| anyhow!("{}: {cause}", file.display())));
            }
            if !is_partial && !files.is_empty() {
                self.positions.retire_cursor(path, files.iter().map(|(_, header)| header));
                self.save(&mut block)?;
            }
            errors.push(error.map(|error| error.context(format!("cannot read {}", title(path)))));
        }
        Ok(errors)
    }

    /// The files of a path that may be read, oldest first. One that is `present` already belongs to an earlier path.
    fn look(&mut self, path: &Path, present: &mut HashSet<Id>, watched: &mut Listing) -> Shelf {
        let mut shelf = Shelf::look(path, |file| self.finished.contains_key(file), watched);
        if !self.begin(path, &shelf) {
            shelf.files.clear();
        }
        // Of two copies of a file, the longer counts.
        shelf.files.sort_by_key(|(_, header)| (header.first_time, header.id, std::cmp::Reverse(header.last)));
        shelf.files.dedup_by_key(|(_, header)| header.id);
        present.extend(shelf.finished.iter().filter_map(|file| self.finished.get(file)));
        for (_, header) in &shelf.files {
            if present.insert(header.id) && self.positions.shared_cursor(path, header).is_none() {
                self.positions.note(path, header, 0);
            }
        }
        shelf
    }

    /// Gives the files of a new path their positions. False if that must wait, because not all of them can be seen.
    fn begin(&mut self, path: &Path, shelf: &Shelf) -> bool {
        let skipped = match (self.positions.start_of(path), self.config.start_at) {
            (Start::Cursor(""), _) | (Start::Unknown, StartAt::Beginning) => Vec::new(),
            (Start::Begun | Start::Cursor(_), _) => return true,
            (Start::Unknown, StartAt::End) if shelf.is_partial => return false,
            (Start::Unknown, StartAt::End) => shelf.files.iter().map(|&(_, header)| (header, header.last)).collect(),
        };
        self.positions.begin(path, skipped);
        true
    }

    /// Reads a file if it has more, and returns why that can't be done.
    fn serve(&mut self, path: &Path, file: &Path, header: Header, block: &mut Block, stop: &Stop) -> Result<Failure> {
        if !self.positions.has_unread(&header) && self.positions.shared_cursor(path, &header).is_none() {
            if header.is_closed && file.file_name().is_some_and(|name| name.as_encoded_bytes().contains(&b'@')) {
                self.finished.insert(file.to_owned(), header.id);
            }
            return Ok(None);
        }
        match self.attempts.get(&header.id).map(|attempt| (attempt.header == header, &attempt.failure)) {
            Some((true, None)) => return Ok(None),
            Some((_, Some((due, cause)))) if Instant::now() < *due => return Ok(Some(cause.clone())),
            _ => {}
        }
        let Some((opened, header)) = header::open(file).ok().flatten().filter(|now| now.1.id == header.id) else {
            self.has_moved = true;
            return Ok(None);
        };
        self.runs += 1;
        let ended = self.read(path, opened, &header, block, stop)?;
        self.save(block)?;
        stop.check()?;
        let failure = ended.err().filter(|_| !header.is_wrecked).map(|error| format!("{error:#}"));
        if failure.is_none() && header.is_closed && self.positions.has_unread(&header) {
            tracing::warn!("{} is damaged: its last entries can't be read", file.display());
        }
        let due = failure.clone().map(|cause| (Instant::now() + RETRY, cause));
        self.attempts.insert(header.id, Attempt { header, failure: due });
        Ok(failure)
    }

    /// Reads up to the last entry that `header` knows of. An error of the queue is returned around journalctl's.
    fn read(&mut self, path: &Path, file: File, header: &Header, block: &mut Block, stop: &Stop) -> Result<Result<()>> {
        if let Some(shared) = self.positions.shared_cursor(path, header) {
            match passed_by(shared, &file, header, stop) {
                Ok(passed) => self.positions.note(path, header, passed),
                Err(error) => return Ok(Err(error)),
            }
        }
        if !self.positions.has_unread(header) {
            return Ok(Ok(()));
        }
        let (mut queued, mut entry) = (self.positions.queued(header), Entry::default());
        let from = format!("--cursor=s={};i={:x}", hex::encode(header.series), queued + 1);
        let mut journalctl = match Journalctl::start(Some(file), &[from], stop) {
            Ok(journalctl) => journalctl,
            Err(error) => return Ok(Err(error)),
        };
        let ended = loop {
            match journalctl.read(&mut entry, self.config.max_record_size.0 as usize) {
                Ok(true) => {}
                ended => break ended.map(drop),
            }
            if let Some(number) = cursor::sequence_number(entry.cursor()).filter(|&number| number > queued) {
                block.add(&entry);
                queued = number;
            }
            if queued >= header.last {
                break Ok(());
            } else if block.is_full() {
                self.positions.note(path, header, queued);
                self.save(block)?;
            }
        };
        self.positions.note(path, header, queued);
        Ok(ended)
    }

    fn save(&mut self, block: &mut Block) -> Result<()> {
        let updates = self.positions.take_updates();
        if updates.is_empty() { Ok(()) } else { block.append(&updates) }
    }
}

type Errors = Vec<Option<anyhow::Error>>;
type Failure = Option<String>;

/// The sequence number up to which a cursor that was shared by all files had passed this one.
fn passed_by(shared: &str, file: &File, header: &Header, stop: &Stop) -> Result<u64> {
    if header.is_wrecked {
        return Ok(header.last);
    }
    let next = Journalctl::cursor(Some(file.try_clone()?), &[format!("--cursor={shared}")], stop)?;
    Ok(match cursor::sequence_number(&next) {
        Some(number) if cursor::resumed(shared, &next) == Resumed::AtSaved => number,
        Some(number) => number.saturating_sub(1),
        None => header.last,
    })
}
