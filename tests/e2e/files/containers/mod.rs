//! The `container` source.

mod docker;
mod kubernetes;

use std::fs;

use serde_json::{Value, json};

use super::{raws, wait_for};
use crate::harness::Site;

const TO_STDOUT: &str = "{type: stdout, batch: {interval: 10ms}}";

fn configure(site: &Site, source: &str, destination: &str) {
    site.config(&format!(
        "data_dir: data\nmetrics: {{listen: '127.0.0.1:0'}}\ntasks:\n  app:\n    \
         sources: {{pods: {{type: container, {source}}}}}\n    destinations: {{out: {destination}}}\n"
    ));
}

/// A site that reads `pods/`. It has no API server unless `source` names one, even if the tests run in a pod.
fn site(source: &str) -> Site {
    let site = Site::new().env([("KUBERNETES_SERVICE_HOST", "")]);
    configure(&site, source, TO_STDOUT);
    site
}

fn cri(rest: &str) -> String {
    rest.lines().map(|line| format!("2027-01-02T10:00:00.123456789Z {line}\n")).collect()
}

fn sorted_raws(records: &[Value]) -> Vec<&str> {
    let mut raws = raws(records);
    raws.sort_unstable();
    raws
}

const NO_API: &str = "kubernetes: {pod_logs: pods}";
const LOG: &str = "pods/shop_web-1_1234/app/0.log";

#[test]
fn a_stderr_line_between_fragments_gives_two_whole_records() {
    let site = site(NO_API);
    site.write(LOG, cri("stdout P a long\nstderr F oops\nstdout F  line") + "not from a runtime\n");
    let records = site.once().records();
    assert_eq!(raws(&records), ["oops", "a long line", "not from a runtime"]);
    let expected = json!({"stream": "stderr", "namespace": "shop", "pod": "web-1", "container": "app"});
    expected.as_object().unwrap().iter().for_each(|(name, value)| assert_eq!(&records[0][name], value));
    assert_eq!(records[0]["_time"], "2027-01-02T10:00:00.123456Z");
    assert!(records[1]["_error"].is_null() && records[2]["_error"].is_string());

    let previewed = site.shipq(&["test", "-c", "shipq.yaml", "--task", "app", LOG]).exits(0).records();
    assert_eq!(raws(&previewed), raws(&records));
}

#[test]
fn a_rotation_and_a_kill_between_a_fragment_and_its_end_give_one_record() {
    let site = site(NO_API);
    site.write(LOG, cri("stdout P first \nstderr F seen"));
    let daemon = site.start();
    site.wait_delivered("out", 1);
    fs::rename(site.path(LOG), site.path(format!("{LOG}.20270102-100000"))).unwrap();
    site.write(LOG, cri("stdout P second \nstderr F also seen"));
    site.wait_delivered("out", 2);
    daemon.kill();
    fs::rename(site.path(LOG), site.path(format!("{LOG}.20270102-100100"))).unwrap();
    site.write(LOG, cri("stdout F third"));
    assert_eq!(raws(&site.once().records()), ["first second third"]);
}

#[test]
fn a_multi_line_record_ships_when_its_container_falls_silent() {
    let site = site(&format!("{NO_API}, multiline: {{start: '^\\S'}}"));
    let _daemon = site.start();
    site.write(LOG, cri("stderr F Error\nstdout F busy\nstderr F   at a"));
    assert_eq!(sorted_raws(&wait_for(&site, 2)), ["Error\n  at a", "busy"]);
}

#[test]
fn namespaces_are_judged_with_no_api_and_other_labels_are_not() {
    let site = site(&format!("{NO_API}, exclude_labels: {{io.kubernetes.pod.namespace: ^bank$}}"));
    site.write(LOG, cri("stdout F shop"));
    site.write("pods/bank_vault_5678/app/0.log", cri("stdout F bank"));
    assert_eq!(raws(&site.once().records()), ["shop"]);
    configure(&site, &format!("{NO_API}, exclude_labels: {{private: ''}}"), TO_STDOUT);
    let ran = site.shipq(&["run", "-c", "shipq.yaml", "--once"]).exits(1).says("set kubernetes.url");
    assert_eq!(ran.stdout, "");
}

#[test]
fn a_long_line_is_not_stored_again_with_each_of_its_fragments() {
    let site = site(NO_API);
    site.config(
        &fs::read_to_string(site.path("shipq.yaml")).unwrap().replace("sources:", "queue: {retain: 1h}\n    sources:"),
    );
    site.write(LOG, cri(&format!("stdout P {}", "x".repeat(16 << 10))).repeat(384) + &cri("stdout F end"));
    assert_eq!(raws(&site.once().records())[0].len(), (6 << 20) + 3);
    assert!(site.inspect()["tasks"][0]["queue"]["bytes"].as_u64().unwrap() < 7 << 20);
}
