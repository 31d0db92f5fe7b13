//! Pods, as a real API server describes them.

use std::fs;
use std::os::unix::fs::symlink;

use serde_json::{Value, json};
use shipq::config::LocalPath;
use shipq::net::http;
use shipq::tls::ClientTls;

use super::{cri, raws, site, sorted_raws, wait_for};
use crate::harness::proxy::Proxy;
use crate::harness::servers::{Server, unique_name};
use crate::harness::{Site, eventually};

struct Cluster {
    server: Server,
    namespace: String,
}

impl Cluster {
    /// With a namespace of its own, in which the reader's token may get pods and do nothing else.
    fn new() -> Self {
        let cluster = Self { server: Server::shared("kubernetes"), namespace: unique_name("test") };
        cluster.post("api/v1/namespaces", json!({"metadata": {"name": cluster.namespace}}));
        cluster.allow("pods");
        cluster
    }

    fn allow(&self, resource: &str) {
        let (rbac, metadata) =
            (format!("apis/rbac.authorization.k8s.io/v1/namespaces/{}", self.namespace), json!({"name": resource}));
        let rules = json!([{"apiGroups": [""], "resources": [resource], "verbs": ["get"]}]);
        self.post(&format!("{rbac}/roles"), json!({"metadata": metadata, "rules": rules}));
        let (role, subjects) = (json!({"kind": "Role", "name": resource}), json!([{"kind": "User", "name": "reader"}]));
        self.post(
            &format!("{rbac}/rolebindings"),
            json!({"metadata": metadata, "roleRef": role, "subjects": subjects}),
        );
    }

    fn post(&self, path: &str, object: Value) -> Value {
        let tls = ClientTls { ca_file: Some(LocalPath(self.server.get("KUBERNETES_CA").into())), ..Default::default() };
        let client = http::builder(&tls).unwrap().no_proxy().build().unwrap();
        let request = client.post(format!("{}/{path}", self.server.get("KUBERNETES_URL")));
        shipq::stop::runtime().block_on(async {
            let reply =
                request.bearer_auth(self.server.get("KUBERNETES_ADMIN_TOKEN")).json(&object).send().await.unwrap();
            assert!(reply.status().is_success(), "{}", reply.text().await.unwrap());
            reply.json().await.unwrap()
        })
    }

    fn pod(&self, name: &str, labels: Value) -> (String, String) {
        let env = json!([
            {"name": "STAGE", "value": "prod"},
            {"name": "PASSWORD", "value": "hunter2"},
            {"name": "POD", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}},
        ]);
        let mounts = json!([{"name": "scratch", "mountPath": "/var/log/app", "subPathExpr": "$(POD)"}]);
        let container = json!({"name": "app", "image": "shop/web:1", "env": env, "volumeMounts": mounts});
        let spec = json!({"containers": [container], "volumes": [{"name": "scratch", "emptyDir": {}}]});
        self.create(name, labels, spec)
    }

    /// Creates a pod whose container is `app`, and returns its uid and the path of that container's log.
    fn create(&self, name: &str, labels: Value, spec: Value) -> (String, String) {
        let pod = json!({"metadata": {"name": name, "labels": labels}, "spec": spec});
        let uid = self.post(&format!("api/v1/namespaces/{}/pods", self.namespace), pod)["metadata"]["uid"].take();
        let uid = uid.as_str().unwrap().to_owned();
        let log = format!("pods/{}_{name}_{uid}/app/0.log", self.namespace);
        (uid, log)
    }

    fn site(&self, url: &str, more: &str) -> Site {
        let ca = self.server.get("KUBERNETES_CA");
        let site = site(&format!(
            "kubernetes: {{url: '{url}', token_file: token, tls: {{ca_file: '{ca}'}}, pod_logs: pods, kubelet_root: kubelet}}, {more}"
        ));
        site.write("token", format!("{}\n", self.server.get("KUBERNETES_READER_TOKEN")));
        site
    }

    fn url(&self) -> &str {
        self.server.get("KUBERNETES_URL")
    }
}

#[test]
#[ignore = "needs kubernetes"]
fn pods_are_chosen_by_their_labels_and_ship_only_what_is_listed() {
    let cluster = Cluster::new();
    let site =
        cluster.site(cluster.url(), "include_labels: {team: ^shop$}, labels: [app.kubernetes.io/name], env: [STAGE]");
    let daemon = site.start();
    site.write(&cluster.pod("vault", json!({"team": "bank"})).1, cri("stdout F private"));
    // The logs of an earlier pod of the same name.
    site.write(&format!("pods/{}_web_0000/app/0.log", cluster.namespace), cri("stdout F unknown"));
    site.write(&cluster.pod("web", json!({"team": "shop", "app.kubernetes.io/name": "web"})).1, cri("stdout F hello"));
    let mut record = wait_for(&site, 1).remove(0);
    record.as_object_mut().unwrap().retain(|name, _| !name.starts_with('_') || name == "_raw");
    let expected = json!({"_raw": "hello", "stream": "stdout", "container": "app", "image": "shop/web:1", "pod": "web",
        "namespace": cluster.namespace, "label_app_kubernetes_io_name": "web", "env_STAGE": "prod"});
    assert_eq!(record, expected);
    eventually("the unknown pod waits", || daemon.metric("shipq_source_containers_waiting", "pods") == 1.0);

    fs::remove_dir_all(site.path(format!("pods/{}_web_0000", cluster.namespace))).unwrap();
    eventually("its loss is counted", || daemon.metric("shipq_source_gaps_total", "pods") == 1.0);
    let log = daemon.stop();
    assert_eq!(site.printed().len(), 1);
    let stored =
        site.files("data", "").into_iter().flat_map(fs::read).flatten().chain(log.into_bytes()).collect::<Vec<_>>();
    assert!(!stored.windows(7).any(|bytes| bytes == b"hunter2"));
}

#[test]
#[ignore = "needs kubernetes"]
fn while_the_api_is_down_new_pods_wait_and_known_ones_go_on() {
    let cluster = Cluster::new();
    let proxy = Proxy::to(cluster.url().trim_start_matches("https://"));
    let site = cluster.site(&format!("https://{}", proxy.address()), "exclude_labels: {private: ''}");
    let known = cluster.pod("known", json!({})).1;
    site.write(&known, cri("stdout F known 1"));
    assert_eq!(raws(&site.once().records()), ["known 1"]);

    proxy.down();
    let (open, private) = (cluster.pod("open", json!({})).1, cluster.pod("private", json!({"private": "yes"})).1);
    site.write(&open, cri("stdout F open 1"));
    site.write(&private, cri("stdout F private"));
    site.append(&known, cri("stdout F known 2"));
    let daemon = site.start();
    eventually("two pods wait", || {
        daemon.metrics().contains("containers_waiting")
            && daemon.metric("shipq_source_containers_waiting", "pods") == 2.0
    });
    assert_eq!(raws(&wait_for(&site, 1)), ["known 2"]);
    // The kubelet goes on rotating and deleting.
    fs::remove_file(site.path(&open)).unwrap();
    site.write(&open, cri("stdout F open 2"));

    proxy.heal();
    wait_for(&site, 3);
    daemon.stop();
    assert_eq!(raws(&site.printed()), ["known 2", "open 1", "open 2"]);
    assert!(site.once().records().is_empty());
}

#[test]
#[ignore = "needs kubernetes"]
fn files_in_a_pods_volume_are_found_and_its_links_lead_nowhere_else() {
    let cluster = Cluster::new();
    let site = cluster.site(cluster.url(), "paths: ['/var/log/**/*.log'], exclude: [/var/log/app/debug.log]");
    let (uid, log) = cluster.pod("web", json!({}));
    site.write(&log, cri("stdout F not asked for"));
    let volume = format!("kubelet/pods/{uid}/volumes/kubernetes.io~empty-dir/scratch/web");
    site.write(&format!("{volume}/app.log"), "inside\n");
    site.write(&format!("{volume}/debug.log"), "excluded\n");
    site.write(&format!("{volume}/2027"), "linked\n");
    symlink("2027", site.path(format!("{volume}/current.log"))).unwrap();
    symlink(site.write("host/secret.log", "of the host\n"), site.path(format!("{volume}/file.log"))).unwrap();
    symlink(site.path("host"), site.path(format!("{volume}/folder"))).unwrap();
    let records = site.once().says("could lead out of the container").records();
    assert_eq!(sorted_raws(&records), ["inside", "linked"]);
    let inside = records.iter().find(|record| record["_raw"] == "inside").unwrap();
    assert_eq!((&inside["_path"], &inside["pod"]), (&json!("/var/log/app/app.log"), &json!("web")));
}

#[test]
#[ignore = "needs kubernetes"]
fn variables_from_config_maps_and_secrets_exclude_a_container() {
    let cluster = Cluster::new();
    let site = cluster.site(cluster.url(), "exclude_env: {PRIVATE: ^yes$}, env: [STAGE, PASSWORD]");
    let create = |kind: &str, name: &str, data: Value| {
        let (path, field) = (
            format!("api/v1/namespaces/{}/{kind}", cluster.namespace),
            if kind == "secrets" { "stringData" } else { "data" },
        );
        cluster.post(&path, json!({"metadata": {"name": name}, field: data}));
    };
    create("configmaps", "private", json!({"PRIVATE": "yes"}));
    create("configmaps", "public", json!({"STAGE": "prod"}));
    create("secrets", "private", json!({"VATE": "yes"}));
    create("secrets", "public", json!({"PASSWORD": "hunter2"}));
    let (public, private) = (json!({"name": "public"}), json!({"name": "private", "key": "PRIVATE"}));
    for (name, mut container) in [
        ("plain", json!({"envFrom": [{"prefix": "DB_", "secretRef": public}]})),
        ("map", json!({"envFrom": [{"configMapRef": public}]})),
        ("secret", json!({"envFrom": [{"secretRef": public}]})),
        ("private-map", json!({"envFrom": [{"configMapRef": {"name": "private"}}]})),
        ("private-key", json!({"env": [{"name": "PRIVATE", "valueFrom": {"configMapKeyRef": private}}]})),
        ("private-secret", json!({"envFrom": [{"prefix": "PRI", "secretRef": {"name": "private"}}]})),
    ] {
        (container["name"], container["image"]) = (json!("app"), json!("shop/web:1"));
        let log = cluster.create(name, json!({}), json!({"containers": [container]})).1;
        site.write(&log, cri(&format!("stdout F {name}")));
    }

    let once = || site.shipq(&["run", "-c", "shipq.yaml", "--once"]);
    let mut records = once().exits(1).says("5 containers were not read").says("configmaps").records();
    cluster.allow("configmaps");
    eventually("config maps may be read", || {
        let ran = once();
        records.extend(ran.records());
        ran.stderr.contains("2 containers were not read")
    });
    cluster.allow("secrets");
    eventually("secrets may be read", || {
        let ran = once();
        records.extend(ran.records());
        ran.status == Some(0)
    });
    assert_eq!(raws(&records), ["plain", "map", "secret"]);
    assert_eq!(records[1]["env_STAGE"], "prod");
    assert!(!json!(records).to_string().contains("hunter2"));
}
