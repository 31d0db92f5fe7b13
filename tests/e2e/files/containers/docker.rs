//! Containers of a real Docker engine, and of a stand-in that is slow on cue.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixListener;
use std::sync::mpsc;
use std::time::{Duration, SystemTime};

use serde_json::json;

use super::{configure, raws, site, sorted_raws, wait_for};
use crate::files::rotation::numbers_in;
use crate::harness::servers::{Server, stdout_of, unique_name};
use crate::harness::{Site, assert_each_once, eventually, numbered_lines};

/// The shared engine, and a label that only this test's containers have.
struct Engine {
    server: Server,
    label: String,
}

impl Engine {
    fn new() -> Self {
        Self { server: Server::shared("docker"), label: unique_name("test") }
    }

    fn source(&self, more: &str) -> String {
        let socket = self.server.get("DOCKER_HOST").trim_start_matches("unix://");
        format!("docker: {{socket: '{socket}'}}, include_labels: {{{}: ''}}, {more}", self.label)
    }

    fn docker(&self) -> std::process::Command {
        let mut command = self.server.command("docker");
        command.args(["--host", self.server.get("DOCKER_HOST")]);
        command
    }

    fn run(&self, options: &str, script: &str) -> String {
        let mut command = self.docker();
        command.args(["run", "--network", "none", "--label", &self.label]).args(options.split_whitespace());
        String::from_utf8_lossy(&stdout_of(command.args(["shipq-test:1", "sh", "-c", script]))).trim().to_owned()
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        let ours =
            self.docker().args(["ps", "--all", "--quiet", "--filter", &format!("label={}", self.label)]).output();
        let ids = ours.map(|output| String::from_utf8_lossy(&output.stdout).into_owned()).unwrap_or_default();
        self.docker().args(["rm", "--force"]).args(ids.split_whitespace()).output().ok();
    }
}

#[test]
#[ignore = "needs docker"]
fn docker_containers_come_and_go() {
    let engine = Engine::new();
    let site = site(&engine.source("exclude_env: {PRIVATE: ''}, env: [STAGE]"));
    let daemon = site.start();
    eventually("the source runs", || daemon.metrics().contains("containers_waiting"));
    engine.run("--env PRIVATE=1", "echo private");
    let name = format!("{}-web", engine.label);
    let long = "head -c 20000 /dev/zero | tr '\\0' x";
    engine.run(
        &format!("--name {name} --env STAGE=prod --env PASSWORD=hunter2"),
        &format!("{long}; echo oops >&2; {long}; echo"),
    );
    engine.run("--log-driver local", "echo unread");
    engine.run("--rm", "echo one line");
    engine.run("--rm", "printf 'no newline'");
    let records = wait_for(&site, 4);
    assert_eq!(sorted_raws(&records), ["no newline", "one line", "oops", &"x".repeat(40_000)]);
    let oops = records.iter().find(|record| record["_raw"] == "oops").unwrap();
    let found = ["container", "image", "stream", "env_STAGE"].map(|field| oops[field].as_str().unwrap());
    assert_eq!(found, [&name, "shipq-test:1", "stderr", "prod"]);
    assert_eq!(daemon.stop().matches(r#"logging driver is "local""#).count(), 1);
    assert!(!json!(site.printed()).to_string().contains("hunter2") && site.printed().len() == 4);
}

#[test]
#[ignore = "needs docker"]
fn with_dockers_api_out_of_reach_its_own_files_are_judged() {
    let engine = Engine::new();
    engine.run("--env PRIVATE=1", "echo private");
    engine.run("", "echo public");
    let (root, label) = (engine.server.get("DOCKER_ROOT"), &engine.label);
    let rules = format!("include_labels: {{{label}: ''}}, exclude_env: {{PRIVATE: ''}}");
    let site = site(&format!("docker: {{socket: absent.sock, data_root: '{root}'}}, {rules}"));
    assert_eq!(raws(&site.once().records()), ["public"]);
}

#[test]
#[ignore = "needs docker"]
fn files_in_a_container_are_found_through_its_mounts() {
    let engine = Engine::new();
    let site = site(&engine.source("paths: ['/logs/*.log']"));
    let daemon = site.start();
    eventually("the source runs", || daemon.metrics().contains("containers_waiting"));
    engine.run(&format!("--rm --volume {}:/logs", site.path("volume").display()), "echo bind > /logs/a.log");
    engine.run("--volume /logs", "echo volume > /logs/b.log; echo printed");
    let records = wait_for(&site, 2);
    assert_eq!(sorted_raws(&records), ["bind", "volume"]);
    assert!(records.iter().all(|record| record["_path"].as_str().unwrap().starts_with("/logs/")));

    // An engine that itself runs on overlayfs falls back on a driver whose layers can't be searched.
    if stdout_of(engine.docker().args(["info", "--format", "{{.Driver}}"])) == b"overlay2\n" {
        engine.run("", "mkdir /logs; echo own layer > /logs/c.log");
        assert_eq!(wait_for(&site, 3)[2]["_raw"], "own layer");
    }
}

#[test]
#[ignore = "needs docker"]
fn dockers_rotation_and_sigkills_lose_and_double_nothing() {
    let (engine, site) = (Engine::new(), Site::new());
    let archive = "{type: archive, path: out, format: text, compression: none, batch: {interval: 200ms}}";
    configure(&site, &engine.source(""), archive);
    site.write("input/lines", numbered_lines(0..20_000));
    let rotation = "--log-opt max-size=200k --log-opt max-file=99 --log-opt compress=true";
    let script = "for n in $(seq 0 39); do tail -n +$((n * 500 + 1)) /input/lines | head -n 500; sleep 0.1; done";
    let id = engine.run(&format!("--detach {rotation} --volume {}:/input", site.path("input").display()), script);
    let mut waiting = engine.docker().args(["wait", &id]).stdout(std::process::Stdio::null()).spawn().unwrap();
    let mut random = fastrand::Rng::with_seed(1);
    while waiting.try_wait().unwrap().is_none() {
        let _daemon = site.start();
        std::thread::sleep(std::time::Duration::from_millis(random.u64(100..900)));
    }
    site.once();
    assert_each_once(numbers_in(&site, "out"), 0..20_000);
}

/// An engine that has yet to hear of any container. The receiver gets one message for each request.
fn ignorant_engine(site: &Site) -> mpsc::Receiver<()> {
    let (listener, (asked, requests)) = (UnixListener::bind(site.path("docker.sock")).unwrap(), mpsc::channel());
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            BufReader::new(&client).lines().map_while(Result::ok).find(String::is_empty);
            client.write_all(b"HTTP/1.1 404 Not Found\r\ncontent-length: 0\r\nconnection: close\r\n\r\n").ok();
            asked.send(()).ok();
        }
    });
    requests
}

#[test]
fn a_container_that_is_asked_about_while_it_is_set_up_and_is_then_removed_ships_its_volume() {
    for setup_took in [Duration::ZERO, Duration::from_secs(60)] {
        let site = site("docker: {socket: docker.sock, data_root: docker}, paths: ['/logs/*.log']");
        let requests = ignorant_engine(&site);
        fs::create_dir_all(site.path("docker/containers")).unwrap();
        let daemon = site.start();
        eventually("the source runs", || daemon.metrics().contains("containers_waiting"));

        let mut config = json!({"Name": "/brief", "Config": {"Image": "job:1"}});
        site.write("new/config.v2.json", config.to_string());
        File::open(site.path("new")).unwrap().set_modified(SystemTime::now() - setup_took).unwrap();
        fs::rename(site.path("new"), site.path("docker/containers/c1")).unwrap();
        requests.recv_timeout(Duration::from_secs(120)).unwrap();
        if !setup_took.is_zero() {
            eventually("its first description is stored", || {
                let stored: Vec<_> = site.files("data", "").into_iter().flat_map(fs::read).flatten().collect();
                stored.windows(5).any(|bytes| bytes == b"job:1")
            });
        }

        config["MountPoints"] = json!({"/logs": {"Source": site.path("volume"), "Destination": "/logs"}});
        let complete = site.write("complete", config.to_string());
        let inode = complete.metadata().unwrap().ino();
        fs::rename(complete, site.path("docker/containers/c1/config.v2.json")).unwrap();
        site.write("volume/a.log", "brief\n");
        eventually("the description is held open", || {
            let descriptors = fs::read_dir(format!("/proc/{}/fd", daemon.pid())).unwrap().flatten();
            descriptors.flat_map(|entry| entry.path().metadata()).any(|file| file.is_file() && file.ino() == inode)
        });
        fs::remove_dir_all(site.path("docker/containers/c1")).unwrap();
        let records = wait_for(&site, 1);
        assert_eq!([&records[0]["_raw"], &records[0]["container"]], ["brief", "brief"]);
    }
}
