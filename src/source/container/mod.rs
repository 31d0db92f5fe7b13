//! The `container` source: what Docker and Kubernetes containers print, or the files that they write.
//!
//! The tailing is that of the `file` source. This adds who wrote each file (`catalog`, `docker`, `kubernetes`,
//! `lookout`), whether it may ship (`facts`), and the unwrapping of the runtimes' log formats (`join`, `streams`).

mod catalog;
mod docker;
mod facts;
mod join;
mod kubernetes;
mod lookout;
mod runtime;
mod scope;
mod streams;

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use catalog::Catalog;
use docker::Docker;
use facts::{Filter, field_name};
use join::{Joiner, Output};
use kubernetes::Kubernetes;
use lookout::Lookout;
use runtime::{API_TIMEOUT, Runtime};
use schemars::JsonSchema;
use scope::Containers;
use serde::Deserialize;
use shipq_storage::Origin;
use streams::Streams;

use super::file::batch::Batch;
use super::file::disk::{Disk, Now};
use super::file::frame::{Codec, Records, Text};
use super::file::track::{State, Tracker};
use super::{Build, Context, EachBlock, Source, file};
use crate::config::{Both, LocalPath, Size};
use crate::record::Format;

/// The output of Docker and Kubernetes containers or, with `paths`, files inside them.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(try_from = "Settings")]
#[schemars(with = "Settings", rename = "ContainerSource")]
pub struct Config {
    hosts: Hosts,
    #[schemars(skip)]
    filter: Filter,
    files: file::Options,
}

type Settings = Both<Hosts, Both<Filter, file::Options>>;

/// With neither `docker` nor `kubernetes`, whichever is installed is read.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(rename = "ContainerRuntimes")]
struct Hosts {
    docker: Option<docker::Options>,
    kubernetes: Option<kubernetes::Options>,
    /// Where the host's file system is mounted, when shipq itself runs in a container. Default: `/`.
    host_root: Option<LocalPath>,
}

impl TryFrom<Settings> for Config {
    type Error = anyhow::Error;

    fn try_from(Both(hosts, Both(filter, files)): Settings) -> Result<Self> {
        files.check()?;
        let is_absolute = |glob: &file::select::Glob| glob.text.text.starts_with('/');
        ensure!(files.paths.iter().all(is_absolute), "`paths` are inside the containers, so each must start with /");
        ensure!(
            files.live_file.as_ref().is_none_or(|live| live.is_bare()),
            "`live_file` must be a name with no folder"
        );
        let is_text = files.encoding != Codec::Raw && files.encoding.unit() == 1 && !files.whole_files;
        ensure!(
            is_text || !files.paths.is_empty(),
            "`whole_files`, raw and UTF-16 need `paths`: a runtime's log is text"
        );
        for (prefix, names) in [("label", &filter.labels), ("env", &filter.env)] {
            let mut fields = HashSet::new();
            let clash = names.iter().map(|name| field_name(prefix, name)).find(|field| !fields.insert(field.clone()));
            ensure!(clash.is_none(), "two listed names would both become the field {}", clash.unwrap_or_default());
        }
        Ok(Self { hosts, filter, files })
    }
}

impl Config {
    fn reads_streams(&self) -> bool {
        self.files.paths.is_empty()
    }

    /// A runtime's log is plain lines. The options that find records apply to the text inside them.
    fn outer_options(&self) -> file::Options {
        if !self.reads_streams() {
            return self.files.clone();
        }
        let file::Options { encoding, multiline, max_record_size, oversize, .. } = file::Options::default();
        let max_record_size = max_record_size.max(Size(self.files.max_record_size.0 + 1024));
        file::Options { encoding, multiline, max_record_size, oversize, ..self.files.clone() }
    }

    fn runtimes(&self, state: &State, lookout: &Arc<Lookout>, cx: &Context) -> Result<Vec<Arc<dyn Runtime>>> {
        let host_root = std::path::absolute(self.hosts.host_root.as_deref().unwrap_or(Path::new("/")))?;
        let Hosts { mut docker, mut kubernetes, .. } = self.hosts.clone();
        if docker.is_none() && kubernetes.is_none() {
            docker = Some(docker::Options::default()).filter(|docker| docker.is_installed(&host_root));
            kubernetes = Some(kubernetes::Options::default()).filter(|kubelet| kubelet.is_installed(&host_root));
        }
        let mut runtimes: Vec<Arc<dyn Runtime>> = Vec::new();
        if let Some(options) = &docker {
            let roots = Tracker::stored_rules(state)?.map(|rules| rules.selection.watched_folders);
            let last_root = roots.into_iter().flatten().find(|root: &PathBuf| root.ends_with("containers"));
            let connect = Docker::connect(options, &host_root, last_root, lookout.clone());
            runtimes.push(Arc::new(cx.stop.block_on(connect)??));
        }
        if let Some(options) = &kubernetes {
            runtimes.push(Arc::new(Kubernetes::new(options, &host_root)?));
        }
        ensure!(
            !runtimes.is_empty(),
            "found neither Docker nor /var/log/pods; say where with `docker` or `kubernetes`"
        );
        Ok(runtimes)
    }
}

impl Build for Config {
    fn build(&self, _: &Context) -> Result<Box<dyn Source>> {
        Ok(Box::new(self.clone()))
    }

    fn check(&self) -> Result<()> {
        self.hosts.kubernetes.as_ref().map_or(Ok(()), kubernetes::Options::check)
    }

    fn frame_sample(&self, sample: Vec<u8>, origin: Origin, each: EachBlock<'_>) -> Result<()> {
        if !self.reads_streams() {
            return self.files.frame_sample(sample, origin, each);
        }
        let (framing, mut joiner, mut text) = (self.files.reading(true).framing, Joiner::default(), Text::default());
        let mut out = Output { framing: &framing, text: &mut text, scratch: &mut Records::default() };
        self.outer_options().frame_sample(sample, origin.clone(), &mut |lines: shipq_storage::Block| {
            (0..lines.len()).for_each(|index| joiner.push(lines.raw(index), 0, &mut out));
            Ok(())
        })?;
        joiner.finish(&mut out);
        let mut batch = Batch::default();
        batch.add_text(&Origin { format: Format::Cri.code(), ..origin }, &text);
        batch.to_blocks(Now::read().wall).into_iter().try_for_each(each)
    }
}

impl Source for Config {
    fn run(self: Box<Self>, cx: &Context) -> Result<()> {
        let (state, started, lookout) = (cx.intake.state()?, Now::read(), Arc::new(Lookout::default()));
        let (runtimes, filter) = (self.runtimes(&state, &lookout, cx)?, self.filter.clone());
        if !cx.once {
            let roots = runtimes.iter().map(|runtime| (runtime.root(), runtime.log_glob().matches('/').count()));
            lookout.watch(roots, self.reads_streams(), self.files.max_open().div_ceil(2));
        }
        let mut catalog = Catalog::new(
            runtimes,
            filter,
            lookout.clone(),
            self.reads_streams(),
            &state,
            started.steady,
            cx.stop.clone(),
        )?;
        catalog.refresh(started.steady);
        // `start_at: end` must see the files of the containers that are here already.
        let deadline = Instant::now() + 2 * API_TIMEOUT;
        while !self.reads_streams() && catalog.is_expecting(Now::read().steady) && Instant::now() < deadline {
            cx.stop.sleep(Duration::from_millis(10))?;
            catalog.refresh(Now::read().steady);
        }
        let streams =
            self.reads_streams().then(|| Streams::new(self.files.reading(cx.once), &state, started)).transpose()?;
        let mut containers = Containers::new(catalog, streams, self.files.clone(), cx);
        let rules = containers.rules();
        let disk: Arc<dyn Disk> = if self.reads_streams() { lookout } else { file::linux::disk_for(&rules) };
        file::follow(disk, &self.outer_options(), rules, &state, containers, cx)
    }
}
