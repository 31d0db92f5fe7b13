//! Tailing as the container source sees it: which files, whose they are, and whether they may ship.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use shipq_storage::StateUpdate;

use super::catalog::Catalog;
use super::facts::{Mount, Verdict};
use super::streams::Streams;
use crate::metrics::Gauge;
use crate::record::Format;
use crate::source::file::Options;
use crate::source::file::batch::Batch;
use crate::source::file::disk::{Micros, Now};
use crate::source::file::frame::Flaw;
use crate::source::file::scope::{Admission, Found, Scope};
use crate::source::file::select::{Glob, Selection};
use crate::source::file::track::{Checkpoint, Rules, Tracker};
use crate::source::{Context, Intake};

/// A glob on the host that one of `paths` comes to.
struct Place {
    glob: Glob,
    mount: Mount,
    /// Of the container that has the mount.
    fields: Vec<(String, String)>,
}

pub struct Containers {
    catalog: Catalog,
    /// None when `paths` selects files inside the containers.
    streams: Option<Streams>,
    options: Options,
    /// The rules as configured, with `paths` as containers see them.
    configured: Rules,
    places: Vec<Place>,
    /// Logs that were held back since the last scan.
    waiting: BTreeSet<PathBuf>,
    waiting_gauge: Gauge,
    intake: Intake,
}

impl Containers {
    pub fn new(catalog: Catalog, streams: Option<Streams>, options: Options, cx: &Context) -> Self {
        let help = "Containers that are not read because their allow and deny lists can't be judged.";
        let waiting_gauge = cx.metrics.gauge("source_containers_waiting", help);
        let (configured, intake) = (options.rules(&cx.own_folders), cx.intake.clone());
        Self {
            catalog,
            streams,
            options,
            configured,
            places: Vec::new(),
            waiting: BTreeSet::new(),
            waiting_gauge,
            intake,
        }
    }

    /// The rules for the containers known now.
    pub fn rules(&mut self) -> Rules {
        let mut rules = self.configured.clone();
        let roots = self.catalog.runtimes.iter().map(|runtime| runtime.root().to_owned());
        rules.selection.watched_folders = roots.collect();
        if self.streams.is_some() {
            self.select_logs(&mut rules.selection);
        } else {
            rules.policy.confined = true;
            self.select_inside(&mut rules.selection);
        }
        rules
    }

    fn select_logs(&self, selection: &mut Selection) {
        let logs =
            self.catalog.runtimes.iter().map(|api| (api.root(), format!("{}{{,.*[0-9],.*.gz}}", api.log_glob())));
        selection.paths = logs.filter_map(|(root, glob)| Glob::new(root, &glob).ok()).collect();
        let denied = self.catalog.verdicts().into_iter().filter(|(_, verdict)| verdict.allowed == Some(false));
        selection.exclude.extend(denied.filter_map(|(logs, _)| Glob::new(&logs, "./*").ok()));
    }

    fn select_inside(&mut self, selection: &mut Selection) {
        let (anywhere, placed): (Vec<_>, Vec<_>) = selection.exclude.drain(..).partition(Glob::applies_anywhere);
        selection.exclude = anywhere;
        self.places.clear();
        for (_, Verdict { mounts, fields, .. }) in
            self.catalog.verdicts().into_iter().filter(|(_, verdict)| verdict.allowed == Some(true))
        {
            for mount in mounts {
                let on_host = |globs: &[Glob]| {
                    globs.iter().flat_map(|glob| glob.through(&mount.inside, &mount.host)).collect::<Vec<_>>()
                };
                self.places.extend(on_host(&self.options.paths).into_iter().map(|glob| Place {
                    glob,
                    mount: mount.clone(),
                    fields: fields.clone(),
                }));
                selection.exclude.extend(on_host(&placed));
            }
        }
        selection.paths = self.places.iter().map(|place| place.glob.clone()).collect();
    }

    fn ship(&self, format: Format, path: &Path, fields: Vec<(String, String)>) -> Admission {
        let path = ("_path".to_owned(), path.to_string_lossy().into_owned());
        Admission::Ship(self.intake.origin(format, [path].into_iter().chain(fields)))
    }

    fn waiting_containers(&self) -> usize {
        let unjudged = || self.catalog.verdicts().iter().filter(|(_, verdict)| verdict.allowed.is_none()).count();
        if self.streams.is_some() { self.waiting.len() } else { self.catalog.undescribed() + unjudged() }
    }
}

impl Scope for Containers {
    fn before_scan(&mut self, tracker: &mut Tracker, now: Now) -> bool {
        self.catalog.lookout.expire(tracker, now.steady);
        let unread = tracker.trails.iter().filter(|(_, trail)| trail.unread_bytes() > 0);
        let unread: Vec<_> = unread.map(|(_, trail)| trail.saved.name.as_path()).collect();
        if self.catalog.refresh(now.steady) | self.catalog.forget(&unread) {
            tracker.set_rules(self.rules());
        }
        self.waiting_gauge.set(self.waiting_containers() as f64);
        self.waiting.clear();
        self.catalog.is_expecting(now.steady)
    }

    fn admit(&mut self, file: &Checkpoint) -> Admission {
        if self.streams.is_none() {
            let Some(Place { mount, fields, .. }) = self.places.iter().find(|place| place.glob.is_match(&file.name))
            else {
                return Admission::Wait;
            };
            let below = file.name.strip_prefix(&mount.host).unwrap_or(&file.name);
            return self.ship(
                self.options.format(),
                &mount.inside.iter().chain(below).collect::<PathBuf>(),
                fields.clone(),
            );
        }
        match self.catalog.verdict_for(&file.name) {
            Some((Verdict { allowed: Some(true), fields, .. }, _)) => self.ship(Format::Cri, &file.name, fields),
            Some((Verdict { allowed: Some(false), .. }, _)) => Admission::Refuse,
            Some((_, true)) => {
                Admission::GiveUp("its container was removed before its allow and deny lists could be judged")
            }
            Some((_, false)) => {
                self.waiting.extend(file.name.parent().map(Path::to_owned));
                Admission::Wait
            }
            None => Admission::Expect,
        }
    }

    fn deliver(&mut self, found: Found, batch: &mut Batch) -> Option<Flaw> {
        match &mut self.streams {
            Some(streams) => streams.deliver(found, batch),
            None => found.add_to(batch),
        }
    }

    fn expire(&mut self, now: Now, has_unread: &dyn Fn(&Path) -> bool, batch: &mut Batch) -> Option<Micros> {
        let streams = self.streams.as_mut()?;
        streams.expire(now, has_unread, batch)
    }

    fn updates(&self) -> Vec<StateUpdate> {
        self.catalog.updates().chain(self.streams.iter().flat_map(Streams::updates)).collect()
    }

    fn mark_saved(&mut self) {
        self.catalog.mark_saved();
        self.streams.iter_mut().for_each(Streams::mark_saved);
    }

    fn finish(&self) -> Result<()> {
        let (count, cause) = (self.waiting_containers(), self.catalog.trouble.as_deref());
        ensure!(
            count == 0,
            "{count} containers were not read: {}",
            cause.unwrap_or("their allow and deny lists can't be judged")
        );
        Ok(())
    }
}
