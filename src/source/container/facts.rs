//! What is known of a container, and what the config makes of it. Nothing here does I/O.

use std::collections::BTreeMap;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::config::Map;
use crate::pattern::Pattern;
use crate::source::file::track::path_bytes;

/// The labels by which container runtimes know a container of a pod.
const NAMESPACE_LABEL: &str = "io.kubernetes.pod.namespace";
const POD_LABEL: &str = "io.kubernetes.pod.name";
const CONTAINER_LABEL: &str = "io.kubernetes.container.name";

/// It has no `Debug`, since variables hold secrets.
#[derive(Clone)]
pub enum Value {
    Plain(String),
    /// It can be matched, but never ships.
    Secret(String),
    /// It is set, to something that can't be seen.
    Hidden,
    /// It may or may not be set.
    Doubtful,
}

/// Labels or variables. By default nothing is known of any.
#[derive(Clone)]
pub struct Values {
    pub known: BTreeMap<String, Value>,
    /// Any other name is not set, unless it starts with one of these.
    pub doubted: Vec<String>,
}

impl Default for Values {
    fn default() -> Self {
        Self { known: BTreeMap::new(), doubted: vec![String::new()] }
    }
}

impl Values {
    pub fn all(values: impl IntoIterator<Item = (String, String)>) -> Self {
        Self { known: values.into_iter().map(|(name, value)| (name, Value::Plain(value))).collect(), doubted: vec![] }
    }

    /// Notes that something unseen may have set any name that starts with `prefix`.
    pub fn doubt(&mut self, prefix: &str) {
        self.known
            .iter_mut()
            .filter(|(name, _)| name.starts_with(prefix))
            .for_each(|(_, value)| *value = Value::Hidden);
        self.doubted.push(prefix.to_owned());
    }

    /// None if it is not set.
    pub fn value(&self, name: &str) -> Option<&Value> {
        let is_doubted = || self.doubted.iter().any(|prefix| name.starts_with(prefix));
        self.known.get(name).or_else(|| is_doubted().then_some(&Value::Doubtful))
    }

    /// The value, if it may ship.
    fn get(&self, name: &str) -> Option<&String> {
        if let Value::Plain(text) = self.known.get(name)? { Some(text) } else { None }
    }

    /// None if that can't be told.
    fn matches(&self, name: &str, pattern: &Pattern) -> Option<bool> {
        match self.value(name) {
            Some(Value::Plain(text) | Value::Secret(text)) => pattern.try_is_match(text).ok(),
            Some(Value::Hidden) => pattern.as_str().is_empty().then_some(true),
            Some(Value::Doubtful) => None,
            None => Some(false),
        }
    }
}

/// A folder or file of the host that a container sees.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mount {
    #[serde(with = "path_bytes")]
    pub inside: PathBuf,
    #[serde(with = "path_bytes")]
    pub host: PathBuf,
}

#[derive(Clone, Default)]
pub struct Facts {
    pub name: Option<String>,
    pub id: Option<String>,
    pub image: Option<String>,
    pub labels: Values,
    pub env: Values,
    pub mounts: Vec<Mount>,
    /// A logging driver whose output can't be read.
    pub foreign_driver: Option<String>,
    /// Why some variables can't be seen.
    pub obstacle: Option<String>,
    /// Asking again may tell more.
    pub provisional: bool,
}

impl Facts {
    /// What the path of its log says of a container in a pod.
    pub fn in_pod(namespace: &str, pod: &str, container: &str) -> Self {
        let labels = [(NAMESPACE_LABEL, namespace), (POD_LABEL, pod), (CONTAINER_LABEL, container)];
        let mut facts = Self { name: Some(container.to_owned()), ..Self::default() };
        facts.labels.known.extend(labels.map(|(name, value)| (name.to_owned(), Value::Plain(value.to_owned()))));
        facts
    }

    /// Its name, after those of its namespace and pod.
    pub fn title(&self) -> String {
        let parts = [self.labels.get(NAMESPACE_LABEL), self.labels.get(POD_LABEL), self.name.as_ref()];
        parts.into_iter().flatten().cloned().collect::<Vec<_>>().join("/")
    }
}

/// Which containers ship, and with what.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(rename = "ContainerFilter")]
pub struct Filter {
    /// Label names with regular expressions. Every one must match.
    pub include_labels: Map<Pattern>,
    /// Label names with regular expressions. Any one that matches excludes the container.
    pub exclude_labels: Map<Pattern>,
    /// Like `include_labels`, for environment variables.
    pub include_env: Map<Pattern>,
    /// Like `exclude_labels`, for environment variables.
    pub exclude_env: Map<Pattern>,
    /// The labels to add to records, as `label_NAME`.
    pub labels: Vec<String>,
    /// The environment variables to add to records, as `env_NAME`.
    pub env: Vec<String>,
}

/// A container as judged. It holds no label or variable that isn't meant to ship, so it can be stored.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Verdict {
    pub name: Option<String>,
    /// None while it can't be told.
    pub allowed: Option<bool>,
    pub fields: Vec<(String, String)>,
    pub mounts: Vec<Mount>,
}

impl Filter {
    pub fn judge(&self, facts: Facts) -> Verdict {
        let allowed = self.allows(&facts);
        let fields = if allowed == Some(true) { self.fields(&facts) } else { Vec::new() };
        Verdict { name: facts.name, allowed, fields, mounts: facts.mounts }
    }

    /// The variables that it matches or adds.
    pub fn variables(&self) -> impl Iterator<Item = &String> {
        self.include_env.iter().chain(self.exclude_env.iter()).map(|(name, _)| name).chain(&self.env)
    }

    /// Whether a variable that is to become a field can't be seen.
    pub fn lacks_fields(&self, facts: &Facts) -> bool {
        self.env.iter().any(|name| matches!(facts.env.value(name), Some(Value::Hidden | Value::Doubtful)))
    }

    /// None if that can't be told.
    pub fn allows(&self, facts: &Facts) -> Option<bool> {
        let lists = [
            (&self.include_labels, &facts.labels, true),
            (&self.include_env, &facts.env, true),
            (&self.exclude_labels, &facts.labels, false),
            (&self.exclude_env, &facts.env, false),
        ];
        let passes = lists.into_iter().flat_map(|(rules, values, wanted)| {
            rules.iter().map(move |(name, pattern)| Some(values.matches(name, pattern)? == wanted))
        });
        let passes: Vec<_> = passes.collect();
        if passes.contains(&Some(false)) { Some(false) } else { passes.iter().all(Option::is_some).then_some(true) }
    }

    fn fields(&self, facts: &Facts) -> Vec<(String, String)> {
        let fixed = [
            ("container", facts.labels.get(CONTAINER_LABEL).or(facts.name.as_ref())),
            ("container_id", facts.id.as_ref()),
            ("image", facts.image.as_ref()),
            ("pod", facts.labels.get(POD_LABEL)),
            ("namespace", facts.labels.get(NAMESPACE_LABEL)),
        ];
        let labels = self.labels.iter().map(|name| (field_name("label", name), facts.labels.get(name)));
        let env = self.env.iter().map(|name| (field_name("env", name), facts.env.get(name)));
        let all = fixed.into_iter().map(|(name, value)| (name.to_owned(), value)).chain(labels).chain(env);
        all.filter_map(|(name, value)| Some((name, value?.clone()))).collect()
    }
}

/// Dots would make `app` and `app.kubernetes.io/name` clash in an index, and need quoting in SQL.
pub fn field_name(prefix: &str, name: &str) -> String {
    format!("{prefix}_{}", name.replace(|c: char| !c.is_alphanumeric(), "_"))
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;

    fn filter(yaml: &str) -> Filter {
        crate::config::from_yaml(yaml, Path::new("/")).unwrap()
    }

    fn web() -> Facts {
        let values = |pairs: &[(&str, &str)]| {
            Values::all(pairs.iter().map(|(name, value)| (name.to_string(), value.to_string())))
        };
        let mut env = values(&[("STAGE", "prod"), ("PASSWORD", "hunter2")]);
        env.known.extend([("FROM_SECRET".into(), Value::Hidden), ("TOKEN".into(), Value::Secret("t0k".into()))]);
        env.doubt("DB_");
        let labels = values(&[("app", "web"), ("a.io/tier", "front")]);
        Facts { name: Some("web-1".into()), labels, env, ..Facts::default() }
    }

    #[test]
    fn every_inclusion_must_match_and_any_exclusion_excludes() {
        for (rules, allowed) in [
            ("{}", Some(true)),
            ("{include_labels: {app: ^web$}, include_env: {STAGE: prod|test}}", Some(true)),
            ("{include_labels: {app: ^web$, team: ''}}", Some(false)),
            ("{include_labels: {app: web}, exclude_env: {OTHER: '', STAGE: prod}}", Some(false)),
            ("{exclude_labels: {app: db, team: ''}}", Some(true)),
            ("{exclude_env: {FROM_SECRET: ''}}", Some(false)),
            ("{exclude_env: {FROM_SECRET: x}}", None),
            ("{exclude_env: {TOKEN: ^t0}}", Some(false)),
            ("{exclude_env: {DB_HOST: ''}}", None),
        ] {
            assert_eq!(filter(rules).judge(web()).allowed, allowed, "{rules}");
        }
    }

    #[test]
    fn with_no_answer_from_the_api_only_what_the_path_says_is_judged() {
        let judge = |rules| filter(rules).judge(Facts::in_pod("shop", "web-1", "app")).allowed;
        assert_eq!(judge("{}"), Some(true));
        assert_eq!(judge("{exclude_labels: {secret: ''}}"), None);
        assert_eq!(judge("{include_labels: {io.kubernetes.pod.namespace: ^shop$}}"), Some(true));
        assert_eq!(judge("{include_labels: {io.kubernetes.pod.namespace: ^bank$, app: web}}"), Some(false));
    }

    #[test]
    fn only_listed_labels_and_variables_become_fields() {
        let fields = filter("{labels: [a.io/tier, missing], env: [STAGE, FROM_SECRET, TOKEN]}").judge(web()).fields;
        let expected = [("container", "web-1"), ("label_a_io_tier", "front"), ("env_STAGE", "prod")];
        assert_eq!(fields, expected.map(|(name, value)| (name.to_owned(), value.to_owned())));
    }
}
