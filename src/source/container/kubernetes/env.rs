//! A container's variables, worked out as the kubelet does. Nothing here does I/O.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde::Deserialize;

use super::pod::{Container, Pod, Reference, Store, ValueFrom, Variable};
use super::split;
use crate::source::container::facts::{Filter, Value, Values};

/// A config map or a secret.
#[derive(Deserialize)]
pub struct Object {
    #[serde(default)]
    data: BTreeMap<String, String>,
}

/// Those that were asked for.
pub type Objects<'a> = BTreeMap<(Store, &'a str), Fetched>;

pub enum Fetched {
    Found(Object),
    Absent,
    /// Why it could not be read.
    Failed(String),
}

/// The names of the objects in a store that could give a container a variable that `filter` names.
pub fn sources<'a>(container: &'a Container, store: Store, filter: &Filter) -> Vec<&'a str> {
    let texts = container.env.iter().map(|variable| &variable.value);
    let texts: Vec<_> = texts.chain(container.volume_mounts.iter().map(|mount| &mount.sub_path_expr)).collect();
    let is_used = |start: &str| texts.iter().any(|text| text.contains(&format!("$({start}")));
    let whole = container
        .env_from
        .iter()
        .filter(|from| filter.variables().any(|name| name.starts_with(&from.prefix)) || is_used(&from.prefix));
    let single = container.env.iter().filter(|variable| {
        filter.variables().any(|name| *name == variable.name) || is_used(&format!("{})", variable.name))
    });
    let single = single.filter_map(|variable| variable.value_from.as_ref()?.reference());
    let all = whole.filter_map(|from| from.reference()).chain(single);
    all.filter(|found| found.0 == store).map(|(_, reference)| reference.name.as_str()).collect()
}

pub fn variables(container: &Container, pod: &Pod, folder: &str, objects: &Objects) -> Values {
    let mut env = Values::all([]);
    for from in &container.env_from {
        match from.reference().and_then(|(store, reference)| Some((store, data(objects, store, reference)?))) {
            Some((store, data)) => {
                env.known.extend(data.iter().map(|(key, text)| (format!("{}{key}", from.prefix), stored(store, text))))
            }
            None => env.doubt(&from.prefix),
        }
    }
    for Variable { name, value, value_from } in &container.env {
        let value = match value_from {
            None => Some(expand(value, &env)),
            Some(from) => value_of(from, pod, folder, objects),
        };
        env.known.extend(value.map(|value| (name.clone(), value)));
    }
    env
}

/// None if it isn't known. A container needs an object that isn't optional, so that one was there when it started.
fn data<'a>(objects: &'a Objects<'a>, store: Store, reference: &'a Reference) -> Option<&'a BTreeMap<String, String>> {
    static NOTHING: BTreeMap<String, String> = BTreeMap::new();
    match objects.get(&(store, reference.name.as_str()))? {
        Fetched::Found(object) => Some(&object.data),
        Fetched::Absent if reference.optional => Some(&NOTHING),
        Fetched::Absent | Fetched::Failed(_) => None,
    }
}

fn stored(store: Store, text: &str) -> Value {
    match store {
        Store::ConfigMap => Value::Plain(text.to_owned()),
        Store::Secret => BASE64_STANDARD
            .decode(text)
            .map_or(Value::Hidden, |raw| Value::Secret(String::from_utf8_lossy(&raw).into())),
    }
}

/// None if it sets nothing.
fn value_of(from: &ValueFrom, pod: &Pod, folder: &str, objects: &Objects) -> Option<Value> {
    let Some((store, reference)) = from.reference() else {
        let field = from.field_ref.as_ref().and_then(|field| pod_field(&field.field_path, pod, folder));
        return Some(field.map_or(Value::Hidden, Value::Plain));
    };
    match (data(objects, store, reference).map(|data| data.get(&reference.key)), reference.optional) {
        (Some(Some(text)), _) => Some(stored(store, text)),
        (Some(None), true) => None,
        (None, true) => Some(Value::Doubtful),
        (_, false) => Some(Value::Hidden),
    }
}

fn pod_field(path: &str, pod: &Pod, folder: &str) -> Option<String> {
    let [namespace, name, uid] = split(folder);
    let (path, key) = path.strip_suffix("']").and_then(|path| path.split_once("['")).unwrap_or((path, ""));
    let value = match path {
        "metadata.name" => name,
        "metadata.namespace" => namespace,
        "metadata.uid" => uid,
        "metadata.labels" => pod.metadata.labels.get(key).map_or("", String::as_str),
        "metadata.annotations" => pod.metadata.annotations.get(key).map_or("", String::as_str),
        "spec.nodeName" => &pod.spec.node_name,
        "spec.serviceAccountName" => &pod.spec.service_account_name,
        "status.hostIP" => pod.status.host_ip.as_ref()?,
        "status.podIP" => pod.status.pod_ip.as_ref()?,
        _ => return None,
    };
    Some(value.to_owned())
}

/// Replaces each `$(NAME)` that is set, and `$$` with `$`.
pub fn expand(mut text: &str, env: &Values) -> Value {
    let (mut done, mut is_secret) = (String::new(), false);
    while let Some((before, after)) = text.split_once('$') {
        done.push_str(before);
        let reference = after.strip_prefix('(').and_then(|inside| inside.split_once(')'));
        let (value, rest) = match reference.and_then(|(name, rest)| Some((env.value(name)?, rest))) {
            Some((Value::Plain(value), rest)) => (value.as_str(), rest),
            Some((Value::Secret(value), rest)) => {
                is_secret = true;
                (value.as_str(), rest)
            }
            Some((Value::Hidden | Value::Doubtful, _)) => return Value::Hidden,
            None => ("$", after.strip_prefix('$').unwrap_or(after)),
        };
        done.push_str(value);
        // Variables that each repeat the one before would double without end.
        if done.len() > MAX_VALUE_BYTES {
            return Value::Hidden;
        }
        text = rest;
    }
    if is_secret { Value::Secret(done + text) } else { Value::Plain(done + text) }
}

/// Linux starts no program with a longer variable.
const MAX_VALUE_BYTES: usize = 128 << 10;

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn pod(container: serde_json::Value) -> Pod {
        let pod = json!({"metadata": {"labels": {"app": "web"}}, "spec": {"containers": [container]}});
        serde_json::from_value(pod).unwrap()
    }

    fn shown(pod: &Pod, objects: &Objects, names: &str) -> Vec<String> {
        let env = variables(pod.containers().next().unwrap(), pod, "shop_web-1_1234", objects);
        let show = |name| match env.value(name) {
            Some(Value::Plain(text)) => text.clone(),
            Some(Value::Secret(text)) => format!("secret {text}"),
            Some(Value::Hidden) => "hidden".into(),
            Some(Value::Doubtful) => "doubtful".into(),
            None => "unset".into(),
        };
        names.split(' ').map(show).collect()
    }

    fn found(data: serde_json::Value) -> Fetched {
        Fetched::Found(serde_json::from_value(json!({"data": data})).unwrap())
    }

    #[test]
    fn variables_have_the_values_that_the_kubelet_gives_them() {
        let pod = pod(json!({"env": [
            {"name": "APP", "valueFrom": {"fieldRef": {"fieldPath": "metadata.labels['app']"}}},
            {"name": "KEY", "valueFrom": {"secretKeyRef": {"name": "keys", "key": "key"}}},
            {"name": "MAYBE", "valueFrom": {"secretKeyRef": {"name": "keys", "key": "other", "optional": true}}},
            {"name": "LOG", "value": "$(APP)-$$(APP)-$(URL)-$5"},
            {"name": "URL", "value": "db://$(KEY)"},
        ]}));
        let (names, log) = ("APP KEY MAYBE LOG URL", "web-$(APP)-$(URL)-$5");
        assert_eq!(shown(&pod, &Objects::new(), names), ["web", "hidden", "doubtful", log, "hidden"]);
        let objects = Objects::from([((Store::Secret, "keys"), found(json!({"key": "aGk="})))]);
        assert_eq!(shown(&pod, &objects, names), ["web", "secret hi", "unset", log, "secret db://hi"]);
    }

    #[test]
    fn an_object_that_is_not_read_may_set_anything_with_its_prefix() {
        let pod = pod(json!({"env": [{"name": "DB_OWN", "value": "own"}], "envFrom": [
            {"configMapRef": {"name": "all"}},
            {"prefix": "DB_", "secretRef": {"name": "db"}},
            {"configMapRef": {"name": "extra", "optional": true}},
        ]}));
        let mut objects = Objects::from([
            ((Store::ConfigMap, "all"), found(json!({"A": "a", "DB_B": "b"}))),
            ((Store::ConfigMap, "extra"), Fetched::Absent),
        ]);
        let names = "A B DB_B DB_C DB_OWN";
        assert_eq!(shown(&pod, &Objects::new(), names), ["doubtful", "doubtful", "doubtful", "doubtful", "own"]);
        assert_eq!(shown(&pod, &objects, names), ["a", "unset", "hidden", "doubtful", "own"]);
        objects.insert((Store::Secret, "db"), found(json!({"B": "aGk="})));
        assert_eq!(shown(&pod, &objects, names), ["a", "unset", "secret hi", "unset", "own"]);
    }

    #[test]
    fn variables_that_double_each_other_stay_small() {
        let double = |n: u32| json!({"name": format!("V{n}"), "value": format!("x$(V{0})$(V{0})", n - 1)});
        let pod = pod(json!({"env": (1..100).map(double).collect::<Vec<_>>()}));
        assert_eq!(shown(&pod, &Objects::new(), "V99"), ["hidden"]);
    }
}
