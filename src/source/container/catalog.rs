//! The containers of this host and their verdicts, kept up to date without ever blocking the reader.
//!
//! Folders say what exists, and the API is asked about each one. So nothing lists or watches a whole cluster, and a
//! container that has come and gone between two looks at the API can't be missed.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};

use anyhow::Result;
use shipq_storage::StateUpdate;
use tokio::sync::Semaphore;
use xxhash_rust::xxh3::xxh3_64;

use super::facts::{Facts, Filter, Verdict};
use super::lookout::Lookout;
use super::runtime::{Description, Runtime};
use crate::source::file::disk::{Micros, SECOND};
use crate::source::file::track::{State, decode, encode};
use crate::stop::{Stop, runtime};

const KEY_PREFIX: &[u8] = b"container/";
/// A pod's labels can change.
const REFRESH: Micros = 300 * SECOND;
/// A container's folder is made a moment before the API knows of it.
const YOUTH: Micros = 2 * SECOND;
/// A removed container's files in a volume get this long to be found.
const AFTERLIFE: Micros = 10 * SECOND;
const CONCURRENT_REQUESTS: usize = 8;

type Answer = (PathBuf, Description);

/// A container, or a pod of them.
struct Entry {
    runtime: usize,
    verdicts: Option<Vec<Verdict>>,
    /// They were made in this run.
    is_described: bool,
    /// Why the API gave none.
    doubt: Option<Doubt>,
    /// Steady times. With no `due`, a request is under way.
    appeared: Micros,
    seen: Micros,
    due: Option<Micros>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Doubt {
    Unreachable,
    NotFound,
}

pub struct Catalog {
    pub runtimes: Vec<Arc<dyn Runtime>>,
    /// Why the API last failed, until it answers again.
    pub trouble: Option<String>,
    /// The source reads what containers print, not their files.
    reads_output: bool,
    filter: Arc<Filter>,
    pub lookout: Arc<Lookout>,
    /// Stored verdicts hold only for the filter that made them.
    digest: u64,
    entries: BTreeMap<PathBuf, Entry>,
    unsaved: BTreeSet<PathBuf>,
    listed: Micros,
    answers: (Sender<Answer>, Receiver<Answer>),
    permits: Arc<Semaphore>,
    stop: Stop,
}

impl Catalog {
    pub fn new(
        runtimes: Vec<Arc<dyn Runtime>>,
        filter: Filter,
        lookout: Arc<Lookout>,
        reads_output: bool,
        state: &State,
        now: Micros,
        stop: Stop,
    ) -> Result<Self> {
        let digest = digest(&filter);
        let (mut entries, mut unsaved) = (BTreeMap::new(), BTreeSet::new());
        for (folder, value) in state.iter().filter_map(|(key, value)| Some((key.strip_prefix(KEY_PREFIX)?, value))) {
            let folder = PathBuf::from(std::ffi::OsString::from_vec(folder.to_vec()));
            let (stored_digest, verdicts): (u64, Vec<Verdict>) = decode(value)?;
            match runtimes.iter().position(|runtime| folder.parent() == Some(runtime.root())) {
                Some(runtime) if stored_digest == digest => {
                    entries.insert(folder, Entry { verdicts: Some(verdicts), ..Entry::new(runtime, now) });
                }
                _ => _ = unsaved.insert(folder),
            }
        }
        let (answers, permits) = (mpsc::channel(), Arc::new(Semaphore::new(CONCURRENT_REQUESTS)));
        Ok(Self {
            runtimes,
            trouble: None,
            reads_output,
            filter: Arc::new(filter),
            lookout,
            digest,
            entries,
            unsaved,
            listed: now,
            answers,
            permits,
            stop,
        })
    }

    /// Takes in the folders that exist and the API's answers, and asks what is due. True if a verdict has changed.
    pub fn refresh(&mut self, now: Micros) -> bool {
        self.listed = now;
        for (index, runtime) in self.runtimes.iter().enumerate() {
            for folder in self.lookout.folders(runtime.root()) {
                self.entries.entry(folder).or_insert_with(|| Entry::new(index, now)).seen = now;
            }
        }
        let mut changed = false;
        while let Ok(answer) = self.answers.1.try_recv() {
            changed |= self.take(answer, now);
        }
        self.ask(now);
        changed
    }

    /// Forgets the containers that are gone, unless they wrote one of the `unread` files. True if there were any.
    pub fn forget(&mut self, unread: &[&Path]) -> bool {
        let (now, mut changed) = (self.listed, false);
        let is_over = |folder: &PathBuf, entry: &mut Entry| {
            let mounts = entry.verdicts.iter().flatten().flat_map(|verdict| &verdict.mounts).map(|mount| &mount.host);
            let places: Vec<_> = mounts.chain([folder]).collect();
            now - entry.seen > AFTERLIFE
                && !unread.iter().any(|file| places.iter().any(|place| file.starts_with(place)))
        };
        for (folder, _) in self.entries.extract_if(.., is_over) {
            changed = true;
            self.unsaved.insert(folder);
        }
        changed
    }

    fn ask(&mut self, now: Micros) {
        for (folder, entry) in &mut self.entries {
            if entry.due.take_if(|due| *due <= now).is_none() {
                continue;
            }
            let (api, folder, filter) = (self.runtimes[entry.runtime].clone(), folder.clone(), self.filter.clone());
            let (answers, permits, stop) = (self.answers.0.clone(), self.permits.clone(), self.stop.clone());
            let request = async move {
                let _permit = permits.acquire().await;
                let facts = api.describe(&folder.file_name().unwrap_or_default().to_string_lossy(), &filter).await;
                answers.send((folder, facts)).ok();
            };
            runtime().spawn(async move { stop.unless_stopped(request).await });
        }
    }

    fn take(&mut self, (folder, answer): Answer, now: Micros) -> bool {
        let Some(entry) = self.entries.get_mut(&folder) else { return false };
        let trouble = answer.as_ref().err().map(|error| format!("{error:#}"));
        if let (Some(trouble), None) = (&trouble, &self.trouble) {
            tracing::warn!("{trouble}; new containers ship without their details, or wait if the lists need them");
        }
        // A description from disk doesn't show that the API is back.
        if !matches!(&answer, Ok(Some(containers)) if containers.iter().any(|facts| facts.provisional)) {
            self.trouble = trouble;
        }
        let Ok(Some(containers)) = answer else {
            entry.doubt = Some(if answer.is_ok() { Doubt::NotFound } else { Doubt::Unreachable });
            let longest = if entry.verdicts.is_some() { REFRESH } else { 15 * SECOND };
            entry.ask_again(now, longest);
            return false;
        };
        let is_final = containers.iter().all(|facts| !facts.provisional && self.filter.allows(facts).is_some());
        let judge = |facts: Facts| {
            if !entry.is_described {
                warn_of(&facts, &self.filter, self.reads_output);
            }
            let verdict = self.filter.judge(facts);
            // A container keeps its variables, whatever becomes of the objects that they came from.
            let earlier = entry.verdicts.iter().flatten().find(|earlier| earlier.name == verdict.name);
            earlier.filter(|_| verdict.allowed.is_none()).cloned().unwrap_or(verdict)
        };
        let verdicts = Some(containers.into_iter().map(judge).collect());
        (entry.is_described, entry.doubt, entry.due) = (true, None, Some(now + REFRESH));
        if !is_final {
            entry.ask_again(now, REFRESH);
        }
        let changed = entry.verdicts != verdicts;
        entry.verdicts = verdicts;
        self.unsaved.extend(changed.then_some(folder));
        changed
    }

    /// Whether an answer that matters is expected any moment.
    pub fn is_expecting(&self, now: Micros) -> bool {
        let is_open = |verdicts: &Vec<Verdict>| verdicts.iter().any(|verdict| verdict.allowed.is_none());
        let mut unanswered = self.entries.values().filter(|entry| !entry.is_described && entry.is_pending(now));
        unanswered.any(|entry| entry.verdicts.as_ref().is_none_or(is_open))
    }

    /// The verdict on the container that writes `log`, and whether it is the last word. None while it is expected.
    pub fn verdict_for(&mut self, log: &Path) -> Option<(Verdict, bool)> {
        let in_root =
            |(index, runtime): (usize, &Arc<dyn Runtime>)| Some((index, log.strip_prefix(runtime.root()).ok()?));
        let (index, below) = self.runtimes.iter().enumerate().find_map(in_root)?;
        let (runtime, now) = (&self.runtimes[index], self.listed);
        let name = below.iter().next()?;
        let guess = runtime.guess(&name.to_string_lossy(), below.strip_prefix(name).ok()?);
        let entry = self.entries.entry(runtime.root().join(name)).or_insert_with(|| Entry::new(index, now));
        let is_it = |verdict: &&Verdict| guess.name.is_none() || verdict.name == guess.name;
        if let Some(verdict) = entry.verdicts.iter().flatten().find(is_it) {
            return Some((verdict.clone(), entry.seen < now));
        }
        if entry.verdicts.is_some() {
            // A container has been added to the pod.
            entry.due = entry.due.map(|due| due.min(now + 5 * SECOND));
        } else if entry.doubt.is_none() || (entry.doubt == Some(Doubt::NotFound) && now - entry.appeared < YOUTH) {
            return None;
        }
        Some((self.filter.judge(guess), entry.seen < now && entry.doubt == Some(Doubt::NotFound)))
    }

    /// Each container's folder of logs and its verdict. Those that exist come first, and of them the newest.
    pub fn verdicts(&self) -> Vec<(PathBuf, &Verdict)> {
        let mut entries: Vec<_> = self.entries.iter().collect();
        entries.sort_by_key(|(_, entry)| std::cmp::Reverse((entry.seen, entry.appeared)));
        let mut all = Vec::new();
        for (folder, entry) in entries {
            let logs = |verdict: &Verdict| {
                self.runtimes[entry.runtime].logs_of(folder, verdict.name.as_deref().unwrap_or_default())
            };
            all.extend(entry.verdicts.iter().flatten().map(|verdict| (logs(verdict), verdict)));
        }
        all
    }

    pub fn undescribed(&self) -> usize {
        self.entries
            .values()
            .filter(|entry| entry.verdicts.is_none() && entry.doubt == Some(Doubt::Unreachable))
            .count()
    }

    pub fn updates(&self) -> impl Iterator<Item = StateUpdate> {
        self.unsaved.iter().map(|folder| {
            let verdicts = self.entries.get(folder).and_then(|entry| entry.verdicts.as_ref());
            let key = [KEY_PREFIX, folder.as_os_str().as_bytes()].concat();
            StateUpdate { key, value: verdicts.map(|verdicts| encode(&(self.digest, verdicts))) }
        })
    }

    pub fn mark_saved(&mut self) {
        self.unsaved.clear();
    }
}

fn warn_of(facts: &Facts, filter: &Filter, reads_output: bool) {
    let name = facts.title();
    match (filter.allows(facts), &facts.foreign_driver, &facts.obstacle) {
        (Some(true), Some(driver), _) if reads_output => {
            tracing::warn!("container {name:?} is not read: its logging driver is {driver:?}, not json-file")
        }
        (Some(true), _, Some(cause)) if filter.lacks_fields(facts) => {
            tracing::warn!("container {name:?} ships without some of its variables: {cause}")
        }
        (None, _, cause) => {
            let cause = cause.as_deref().unwrap_or("where it comes from is gone, or known only to the kubelet");
            tracing::warn!("container {name:?} waits, because the lists need a variable that can't be seen: {cause}")
        }
        _ => {}
    }
}

fn digest(filter: &Filter) -> u64 {
    let Filter { include_labels, exclude_labels, include_env, exclude_env, labels, env } = filter;
    let rules = [include_labels, exclude_labels, include_env, exclude_env]
        .map(|rules| rules.iter().map(|(name, pattern)| (name, pattern.as_str())).collect::<Vec<_>>());
    // A stored verdict without this bit may have overlooked `envFrom`.
    xxh3_64(&encode(&(rules, labels, env))) ^ u64::from(exclude_env.iter().next().is_some())
}

impl Entry {
    fn new(runtime: usize, now: Micros) -> Self {
        Self { runtime, verdicts: None, is_described: false, doubt: None, appeared: now, seen: now, due: Some(now) }
    }

    /// The longer it has been here, the less likely it is that another answer comes soon.
    fn ask_again(&mut self, now: Micros, longest: Micros) {
        self.due = Some(now + ((now - self.appeared) / 2).min(longest));
    }

    fn is_pending(&self, now: Micros) -> bool {
        self.doubt.is_none() || (self.doubt == Some(Doubt::NotFound) && now - self.appeared < YOUTH + SECOND)
    }
}
