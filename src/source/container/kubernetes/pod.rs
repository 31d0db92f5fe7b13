//! The parts of a pod that matter here, as the API server gives them.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::Deserialize;

#[derive(Deserialize)]
pub struct Pod {
    pub metadata: Metadata,
    pub spec: Spec,
    #[serde(default)]
    pub status: Status,
}

impl Pod {
    pub fn containers(&self) -> impl Iterator<Item = &Container> {
        self.spec.containers.iter().chain(&self.spec.init_containers).chain(&self.spec.ephemeral_containers)
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Metadata {
    pub uid: String,
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    pub node_name: String,
    pub service_account_name: String,
    containers: Vec<Container>,
    init_containers: Vec<Container>,
    ephemeral_containers: Vec<Container>,
    pub volumes: Vec<Volume>,
}

#[derive(Default, Deserialize)]
pub struct Status {
    #[serde(rename = "hostIP")]
    pub host_ip: Option<String>,
    #[serde(rename = "podIP")]
    pub pod_ip: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Container {
    pub name: String,
    pub image: String,
    pub env: Vec<Variable>,
    pub env_from: Vec<EnvFrom>,
    pub volume_mounts: Vec<VolumeMount>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Variable {
    pub name: String,
    pub value: String,
    pub value_from: Option<ValueFrom>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ValueFrom {
    pub field_ref: Option<FieldRef>,
    config_map_key_ref: Option<Reference>,
    secret_key_ref: Option<Reference>,
}

impl ValueFrom {
    pub fn reference(&self) -> Option<(Store, &Reference)> {
        either(&self.config_map_key_ref, &self.secret_key_ref)
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct EnvFrom {
    pub prefix: String,
    config_map_ref: Option<Reference>,
    secret_ref: Option<Reference>,
}

impl EnvFrom {
    pub fn reference(&self) -> Option<(Store, &Reference)> {
        either(&self.config_map_ref, &self.secret_ref)
    }
}

fn either<'a>(config_map: &'a Option<Reference>, secret: &'a Option<Reference>) -> Option<(Store, &'a Reference)> {
    config_map.as_ref().map(|found| (Store::ConfigMap, found)).or(secret.as_ref().map(|found| (Store::Secret, found)))
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Store {
    ConfigMap,
    Secret,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Reference {
    pub name: String,
    pub key: String,
    pub optional: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct FieldRef {
    pub field_path: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct VolumeMount {
    pub name: String,
    pub mount_path: PathBuf,
    pub sub_path: String,
    pub sub_path_expr: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Volume {
    pub name: String,
    pub host_path: Option<HostPath>,
    pub empty_dir: Option<serde::de::IgnoredAny>,
}

#[derive(Deserialize)]
pub struct HostPath {
    pub path: PathBuf,
}
