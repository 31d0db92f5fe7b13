//! Kubernetes: the kubelet's folder of pod logs, and pods as the API server describes them.

mod env;
mod pod;

use std::collections::btree_map::Entry;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context as _, Result};
use env::{Fetched, Objects, expand};
use futures::future::BoxFuture;
use pod::{Container, Pod, Store, VolumeMount};
use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::facts::{Facts, Filter, Mount, Value, Values};
use super::runtime::{Description, Runtime, get, on_host};
use crate::config::{LocalPath, Secret};
use crate::net::{Endpoint, http};
use crate::tls::ClientTls;

const SERVICE_ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";
const DEFAULT_POD_LOGS: &str = "/var/log/pods";
const DEFAULT_KUBELET_ROOT: &str = "/var/lib/kubelet";
/// A static pod's logs are named after this annotation of its mirror pod, not after its uid.
const MIRROR: &str = "kubernetes.io/config.mirror";

#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(rename = "KubernetesOptions")]
pub struct Options {
    /// The API server. Default: inside a pod, the cluster's own, with the pod's service account.
    url: Option<Endpoint>,
    /// A bearer token. It is read for each request, so it can be replaced.
    token_file: Option<LocalPath>,
    tls: ClientTls,
    /// Default: /var/log/pods.
    pod_logs: Option<LocalPath>,
    /// Where the kubelet keeps volumes. Default: /var/lib/kubelet.
    kubelet_root: Option<LocalPath>,
}

impl Options {
    fn pod_logs(&self, host_root: &Path) -> PathBuf {
        self.pod_logs.as_ref().map_or_else(|| on_host(host_root, DEFAULT_POD_LOGS.as_ref()), |path| path.0.clone())
    }

    pub fn is_installed(&self, host_root: &Path) -> bool {
        self.pod_logs(host_root).is_dir()
    }

    fn api(&self) -> Result<Option<Api>> {
        let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
        let (mut tls, mut token_file) = (self.tls.clone(), self.token_file.clone());
        let url = match (&self.url, variable("KUBERNETES_SERVICE_HOST")) {
            (Some(url), _) => url.clone(),
            (None, None) => return Ok(None),
            (None, Some(host)) => {
                tls.ca_file.get_or_insert(LocalPath(Path::new(SERVICE_ACCOUNT).join("ca.crt")));
                token_file.get_or_insert(LocalPath(Path::new(SERVICE_ACCOUNT).join("token")));
                let host = if host.contains(':') { format!("[{host}]") } else { host };
                Endpoint::parse(&format!(
                    "https://{host}:{}",
                    variable("KUBERNETES_SERVICE_PORT").unwrap_or("443".into())
                ))?
            }
        };
        Ok(Some(Api { client: http::builder(&tls)?.no_proxy().build()?, url, token_file }))
    }

    pub fn check(&self) -> Result<()> {
        self.tls.build().map(drop)
    }
}

struct Api {
    client: reqwest::Client,
    url: Endpoint,
    token_file: Option<LocalPath>,
}

impl Api {
    async fn get<T: DeserializeOwned>(&self, namespace: &str, resource: &str, name: &str) -> Result<Option<T>> {
        let url = self.url.join(["api", "v1", "namespaces", namespace, resource, name]);
        let mut request = url.request(&self.client, reqwest::Method::GET);
        if let Some(token) = Secret::resolve("token", None, self.token_file.as_ref())? {
            request = request.bearer_auth(token.expose());
        }
        get(request).await.with_context(|| format!("cannot ask Kubernetes at {}", self.url))
    }

    async fn object(&self, namespace: &str, store: Store, name: &str) -> Fetched {
        let resource = if store == Store::Secret { "secrets" } else { "configmaps" };
        match self.get(namespace, resource, name).await {
            Ok(object) => object.map_or(Fetched::Absent, Fetched::Found),
            Err(error) => Fetched::Failed(format!("{error:#}")),
        }
    }
}

pub struct Kubernetes {
    api: Option<Api>,
    root: PathBuf,
    kubelet_root: PathBuf,
    host_root: PathBuf,
}

/// The namespace, pod and uid in a folder's name. None of them can hold a `_`.
fn split(folder: &str) -> [&str; 3] {
    let mut parts = folder.splitn(3, '_');
    std::array::from_fn(|_| parts.next().unwrap_or_default())
}

impl Kubernetes {
    pub fn new(options: &Options, host_root: &Path) -> Result<Self> {
        let kubelet_root = match &options.kubelet_root {
            Some(given) => on_host("/".as_ref(), &std::path::absolute(given)?),
            None => on_host(host_root, DEFAULT_KUBELET_ROOT.as_ref()),
        };
        let root = std::path::absolute(options.pod_logs(host_root))?;
        Ok(Self { api: options.api()?, root, kubelet_root, host_root: host_root.to_owned() })
    }

    async fn inspect(&self, folder: &str, filter: &Filter) -> Description {
        let api = self.api.as_ref().context("no Kubernetes API server is known; set kubernetes.url")?;
        let [namespace, name, uid] = split(folder);
        // A pod of a stateful set has the name of the one that it replaced.
        let is_same =
            |pod: &Pod| pod.metadata.uid == uid || pod.metadata.annotations.get(MIRROR).is_some_and(|hash| hash == uid);
        let Some(pod) = api.get(namespace, "pods", name).await?.filter(is_same) else { return Ok(None) };
        let (mut objects, mut all) = (Objects::new(), Vec::new());
        for container in pod.containers() {
            let mut facts = self.facts(folder, &pod, container, &objects);
            for store in [Store::ConfigMap, Store::Secret] {
                for name in env::sources(container, store, filter) {
                    if !needs(store, container, &facts, filter) {
                        break;
                    }
                    if let Entry::Vacant(unread) = objects.entry((store, name)) {
                        unread.insert(api.object(namespace, store, name).await);
                    }
                    let obstacle = match &objects[&(store, name)] {
                        Fetched::Failed(cause) => Some(cause.clone()),
                        _ => facts.obstacle,
                    };
                    facts = Facts { obstacle, ..self.facts(folder, &pod, container, &objects) };
                }
            }
            all.push(facts);
        }
        Ok(Some(all))
    }

    fn facts(&self, folder: &str, pod: &Pod, container: &Container, objects: &Objects) -> Facts {
        let [namespace, name, uid] = split(folder);
        let mut facts = Facts::in_pod(namespace, name, &container.name);
        // A pod must not pass itself off as one of another namespace.
        let of_path = std::mem::replace(&mut facts.labels, Values::all(pod.metadata.labels.clone()));
        facts.labels.known.extend(of_path.known);
        facts.env = env::variables(container, pod, folder, objects);
        facts.mounts =
            container.volume_mounts.iter().filter_map(|mount| self.mount(uid, pod, mount, &facts.env)).collect();
        Facts { image: Some(container.image.clone()), ..facts }
    }

    /// Only volumes that hold what the container writes. Secrets and config maps are never found.
    fn mount(&self, uid: &str, pod: &Pod, mount: &VolumeMount, env: &Values) -> Option<Mount> {
        let volume = pod.spec.volumes.iter().find(|volume| volume.name == mount.name)?;
        let folder = match (&volume.host_path, &volume.empty_dir) {
            (Some(host), _) => on_host(&self.host_root, &host.path),
            (_, Some(_)) => {
                self.kubelet_root.join(format!("pods/{uid}/volumes/kubernetes.io~empty-dir/{}", volume.name))
            }
            _ => return None,
        };
        let Value::Plain(expanded) = expand(&mount.sub_path_expr, env) else { return None };
        let below = PathBuf::from(expanded + &mount.sub_path);
        let stays_inside = below.components().all(|name| matches!(name, Component::Normal(_) | Component::CurDir));
        stays_inside
            .then(|| Mount { inside: mount.mount_path.clone(), host: folder.join(below).components().collect() })
    }
}

/// Whether reading more of a store could change what ships. A secret is read only to judge the lists.
fn needs(store: Store, container: &Container, facts: &Facts, filter: &Filter) -> bool {
    let is_lost = |mount: &VolumeMount| matches!(expand(&mount.sub_path_expr, &facts.env), Value::Hidden);
    filter.allows(facts).is_none_or(|allowed| {
        allowed
            && store == Store::ConfigMap
            && (filter.lacks_fields(facts) || container.volume_mounts.iter().any(is_lost))
    })
}

impl Runtime for Kubernetes {
    fn root(&self) -> &Path {
        &self.root
    }

    fn log_glob(&self) -> &'static str {
        "*/*/*.log"
    }

    fn logs_of(&self, folder: &Path, container: &str) -> PathBuf {
        folder.join(container)
    }

    fn guess(&self, folder: &str, rest: &Path) -> Facts {
        let [namespace, pod, _] = split(folder);
        Facts::in_pod(namespace, pod, &rest.iter().next().unwrap_or_default().to_string_lossy())
    }

    fn describe<'a>(&'a self, folder: &'a str, filter: &'a Filter) -> BoxFuture<'a, Description> {
        Box::pin(self.inspect(folder, filter))
    }
}
