//! Docker, with the `json-file` logging driver.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result};
use futures::future::BoxFuture;
use schemars::JsonSchema;
use serde::Deserialize;

use super::facts::{Facts, Filter, Mount, Values};
use super::lookout::{DOCKER_CONFIG, Lookout};
use super::runtime::{Description, Runtime, get, on_host};
use crate::config::LocalPath;
use crate::net::{Endpoint, http};
use crate::tls::ClientTls;

/// A container that is being set up is asked about again at once, since it may live for only a tenth of a second.
const SETUP_PAUSE: Duration = Duration::from_millis(5);
const SETUP_TRIES: u32 = 25;
const DEFAULT_SOCKET: &str = "/var/run/docker.sock";
const DEFAULT_DATA_ROOT: &str = "/var/lib/docker";

#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(rename = "DockerOptions")]
pub struct Options {
    /// The engine's socket. Default: the `unix://` address in DOCKER_HOST, or else /var/run/docker.sock.
    socket: Option<LocalPath>,
    /// The engine's data folder. Default: what the engine says, or else /var/lib/docker.
    data_root: Option<LocalPath>,
}

impl Options {
    fn socket(&self, host_root: &Path) -> PathBuf {
        let from_env = || Some(std::env::var("DOCKER_HOST").ok()?.strip_prefix("unix://")?.into());
        let given = self.socket.as_ref().map(|socket| socket.0.clone());
        given.or_else(from_env).unwrap_or_else(|| on_host(host_root, DEFAULT_SOCKET.as_ref()))
    }

    pub fn is_installed(&self, host_root: &Path) -> bool {
        self.socket(host_root).exists() || on_host(host_root, DEFAULT_DATA_ROOT.as_ref()).is_dir()
    }
}

pub struct Docker {
    client: reqwest::Client,
    api: Endpoint,
    socket: PathBuf,
    root: PathBuf,
    host_root: PathBuf,
    lookout: Arc<Lookout>,
}

impl Docker {
    /// `last_root` is what [`Runtime::root`] was in an earlier run.
    pub async fn connect(
        options: &Options,
        host_root: &Path,
        last_root: Option<PathBuf>,
        lookout: Arc<Lookout>,
    ) -> Result<Self> {
        let socket = options.socket(host_root);
        let client = http::builder(&ClientTls::default())?.unix_socket(&*socket).build()?;
        let api = Endpoint::parse("http://docker")?;
        let mut docker = Self { client, api, socket, root: PathBuf::new(), host_root: host_root.to_owned(), lookout };
        let containers = |data_root: &Path| on_host(host_root, data_root).join("containers");
        docker.root = match &options.data_root {
            Some(data_root) => std::path::absolute(data_root.join("containers"))?,
            None => match docker.get::<Info>(&["info"]).await.and_then(|info| info.context("it is not Docker's API")) {
                Ok(info) => containers(&info.docker_root_dir),
                Err(error) => last_root
                    .or(Some(containers(DEFAULT_DATA_ROOT.as_ref())))
                    .filter(|root| root.is_dir())
                    .ok_or(error)?,
            },
        };
        std::fs::read_dir(&docker.root)
            .with_context(|| format!("cannot read Docker's logs in {}", docker.root.display()))?;
        Ok(docker)
    }

    async fn get<T: serde::de::DeserializeOwned>(&self, path: &[&str]) -> Result<Option<T>> {
        let request = self.api.join(path).request(&self.client, reqwest::Method::GET);
        get(request).await.with_context(|| format!("cannot ask Docker at {}", self.socket.display()))
    }

    async fn inspect(&self, id: &str) -> Description {
        let folder = self.root.join(id);
        let stored = || serde_json::from_slice(&self.lookout.read(&folder.join(DOCKER_CONFIG))?).ok();
        let (mut pauses, mut last_stored) = ((1..=SETUP_TRIES).map(|turn| SETUP_PAUSE * turn), stored());
        let nothing = loop {
            let answer = match self.get(&["containers", id, "json"]).await {
                Ok(Some(container)) => return Ok(Some(vec![self.facts(id, container)])),
                nothing => nothing.map(|_| None),
            };
            // The folder comes first, then that file, then its volumes, and only then does the API know the container.
            let pause = pauses.next().filter(|_| answer.is_ok() && is_new(&folder));
            last_stored = stored().or(last_stored);
            let Some(pause) = pause else { break answer };
            tokio::time::sleep(pause).await;
        };
        last_stored.map_or(nothing, |stored| Ok(Some(vec![Facts { provisional: true, ..self.facts(id, stored) }])))
    }

    fn facts(&self, id: &str, container: Container) -> Facts {
        let Container { name, config, mounts, mount_points, graph_driver, host_config } = container;
        let driver = host_config.map(|host| host.log_config.r#type);
        let variable = |text: String| match text.split_once('=') {
            Some((name, value)) => (name.to_owned(), value.to_owned()),
            None => (text, String::new()),
        };
        let volumes = mounts.into_iter().flatten().chain(mount_points.into_iter().flat_map(BTreeMap::into_values));
        let own_layer = graph_driver.and_then(|driver| driver.data?.remove("UpperDir"));
        let own_layer = own_layer.map(|folder| Volume { source: folder.into(), destination: "/".into() });
        let on_disk = volumes.chain(own_layer).filter(|volume| volume.source.is_absolute());
        let mount =
            |volume: Volume| Mount { inside: volume.destination, host: on_host(&self.host_root, &volume.source) };
        Facts {
            name: Some(name.trim_start_matches('/').to_owned()),
            id: Some(id.to_owned()),
            image: Some(config.image),
            labels: Values::all(config.labels.into_iter().flatten()),
            env: Values::all(config.env.into_iter().flatten().map(variable)),
            mounts: on_disk.map(mount).collect(),
            foreign_driver: driver.filter(|driver| !matches!(driver.as_str(), "json-file" | "none" | "")),
            ..Facts::default()
        }
    }
}

impl Runtime for Docker {
    fn root(&self) -> &Path {
        &self.root
    }

    fn log_glob(&self) -> &'static str {
        "*/*-json.log"
    }

    fn logs_of(&self, folder: &Path, _: &str) -> PathBuf {
        folder.to_owned()
    }

    fn guess(&self, folder: &str, _: &Path) -> Facts {
        Facts { id: Some(folder.to_owned()), ..Facts::default() }
    }

    fn describe<'a>(&'a self, id: &'a str, _: &'a Filter) -> BoxFuture<'a, Description> {
        Box::pin(self.inspect(id))
    }
}

fn is_new(folder: &Path) -> bool {
    let modified = folder.metadata().and_then(|metadata| metadata.modified());
    modified.is_ok_and(|time| time.elapsed().unwrap_or_default() < SETUP_PAUSE * SETUP_TRIES * SETUP_TRIES)
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Info {
    docker_root_dir: PathBuf,
}

/// As the API gives it, or as the engine stores it beside the log.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Container {
    name: String,
    config: Settings,
    mounts: Option<Vec<Volume>>,
    mount_points: Option<BTreeMap<String, Volume>>,
    graph_driver: Option<GraphDriver>,
    host_config: Option<HostConfig>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct HostConfig {
    log_config: LogConfig,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct LogConfig {
    r#type: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Settings {
    image: String,
    env: Option<Vec<String>>,
    labels: Option<BTreeMap<String, String>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Volume {
    #[serde(default)]
    source: PathBuf,
    destination: PathBuf,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct GraphDriver {
    data: Option<BTreeMap<String, String>>,
}
