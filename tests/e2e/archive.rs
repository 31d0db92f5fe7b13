//! The `archive` destination on a local folder.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::{Value, json};

use crate::harness::readers::decompress;
use crate::harness::{Ran, SHIPQ, Site, assert_each_once, eventually, ndjson, numbered_lines, seqs};

/// `source` and `archive` are further options of the two; the records are parsed as JSON with a `time`.
fn config(source: &str, archive: &str) -> String {
    format!(
        "data_dir: data
tasks:
  app:
    sources:
      files: {{type: file, paths: ['in/*'], {source}}}
    processors: [{{type: json}}, {{type: time, field: time}}]
    destinations:
      cold: {{type: archive, {archive}}}
"
    )
}

/// The records in all the archives under a folder.
pub fn archived(site: &Site, folder: &str, suffix: &str) -> Vec<Value> {
    ndjson(&String::from_utf8(decompress(&site.files(folder, suffix))).unwrap())
}

/// Each file under `out`: its folder, and the `seq` of its records.
fn layout(site: &Site) -> Vec<(String, Vec<u64>)> {
    let describe = |path: &PathBuf| {
        let folder = path.parent().unwrap().strip_prefix(site.path("out")).unwrap();
        (folder.to_str().unwrap().to_owned(), seqs(&ndjson(&fs::read_to_string(path).unwrap())))
    };
    site.files("out", "").iter().map(describe).collect()
}

fn assert_layout(site: &Site, expected: &[(&str, &[u64])]) {
    let expected: Vec<_> = expected.iter().map(|&(folder, seqs)| (folder.to_owned(), seqs.to_vec())).collect();
    assert_eq!(layout(site), expected);
}

fn lines(records: impl IntoIterator<Item = Value>) -> String {
    records.into_iter().map(|record| format!("{record}\n")).collect()
}

fn hidden_entries(folder: &Path) -> usize {
    fs::read_dir(folder).unwrap().flatten().filter(|entry| entry.file_name().to_string_lossy().starts_with('.')).count()
}

fn noise(bytes: usize) -> Vec<u8> {
    let mut noise = vec![0; bytes];
    fastrand::Rng::with_seed(bytes as u64).fill(&mut noise);
    noise
}

#[test]
#[ignore = "needs codecs, readers"]
fn the_usual_tools_open_every_compression() {
    let codecs =
        [("gzip", ".gz"), ("zstd", ".zst"), ("bzip2", ".bz2"), ("lzop", ".lzo"), ("snappy", ".sz"), ("none", "")];
    let destination =
        |(name, _)| format!("      {name}: {{type: archive, path: {name}, format: text, compression: {name}}}\n");
    let site = Site::with_config(&format!(
        "data_dir: data
tasks:
  app:
    sources:
      files: {{type: file, paths: ['in/*'], encoding: raw}}
    destinations:
{}",
        codecs.map(destination).concat()
    ));
    // Several blocks, with a stretch that doesn't compress; then an object of one short line.
    let mut text = numbered_lines(0..16_000).into_bytes();
    text.extend(noise(300_000).into_iter().filter(|byte| !b"\r\n".contains(byte)).chain(*b"\n"));
    for more in [&text[..], b"x\n"] {
        site.append("in/app.log", more);
        site.once();
    }
    text.extend(b"x\n");
    for (name, extension) in codecs {
        let files = site.files(name, &format!(".log{extension}"));
        assert_eq!(files.len(), 2, "{name}");
        assert!(decompress(&files) == text, "{name} gives other text");
    }
}

#[test]
fn folders_follow_time_zone_and_host() {
    let archive = "path: 'out/%Y/%m/%d/{_time:%H}/{app|other}', timezone: Asia/Kolkata, compression: none";
    let site = Site::with_config(&config("", archive));
    site.write(
        "in/app.log",
        lines([
            json!({"seq": 0, "time": "2026-12-31T18:29:59Z", "app": "a"}),
            json!({"seq": 1, "time": "2026-12-31T18:30:00Z", "app": "a"}),
            json!({"seq": 2, "time": "2026-12-31T18:30:00Z"}),
            json!({"seq": 3, "time": "2026-12-31T17:30:00Z", "app": "a"}),
        ]),
    );
    site.once();
    assert_layout(&site, &[("2026/12/31/23/a", &[0, 3]), ("2027/01/01/00/a", &[1]), ("2027/01/01/00/other", &[2])]);

    fs::remove_dir_all(site.path("out")).unwrap();
    site.config(&config("", "path: 'out/{_host}/{_host_ip}', compression: none"));
    site.append("in/app.log", numbered_lines(4..5));
    site.once();
    assert_layout(&site, &[(&format!("{}/{}", shipq::host::name(), shipq::host::ip()), &[4])]);
}

#[test]
fn the_date_can_come_from_the_files_name() {
    let site = Site::with_config(&config(
        "",
        "path: 'out/dt=%F', date_from: file_name, timezone: '-08:00', compression: none",
    ));
    site.write("in/app-20260304.log", numbered_lines(0..2));
    site.write("in/app.log", numbered_lines(2..3));
    site.once();
    assert_layout(&site, &[("dt=2026-03-04", &[0, 1]), ("dt=2026-12-31", &[2])]);
}

#[test]
fn a_value_stays_inside_its_folder() {
    let site = Site::with_config(&config("", "path: 'out/{app}', compression: none"));
    let values = ["..", "../../up", "/etc", ".", "", ".hidden", "a\0b", "a\nb", &"long".repeat(300)];
    site.write("in/app.log", lines(values.iter().zip(0..).map(|(app, seq)| json!({"seq": seq, "app": app}))));
    site.once();
    let layout = layout(&site);
    assert!(layout.iter().all(|(folder, _)| !folder.is_empty() && !folder.contains('/')), "{layout:?}");
    assert_eq!(layout.len(), values.len());
    assert_each_once(layout.into_iter().flat_map(|(_, seqs)| seqs).collect(), 0..values.len() as u64);
}

#[test]
fn many_folders_get_one_ordered_object_each_with_few_open_files() {
    let site = Site::with_config(&config("", "path: 'out/{shard}', compression: none, done_marker: true"));
    site.write(
        "in/app.log",
        lines((0..30_000).map(|seq| json!({"seq": seq, "shard": seq % 500, "pad": "x".repeat(40)}))),
    );
    let script = r#"ulimit -n 200 && exec "$0" run -c shipq.yaml --once"#;
    Ran::from(site.command("sh").args(["-c", script, SHIPQ]).output().unwrap()).exits(0);

    let objects = site.files("out", ".ndjson");
    assert_eq!(objects.len(), 500);
    for object in &objects {
        assert!(seqs(&ndjson(&fs::read_to_string(object).unwrap())).is_sorted());
        assert_eq!(fs::read(object.with_extension("ndjson.done")).unwrap(), b"");
    }
    assert_each_once(seqs(&archived(&site, "out", ".ndjson")), 0..30_000);
}

#[test]
fn mistakes_in_the_options_are_named() {
    for (archive, message) in [
        ("path: 'gs://logs'", "gs:// is not supported"),
        ("path: 'out/{_host'", "expected `}`"),
        ("path: out, compression: gz", "gzip"),
        ("path: out, date_from: file_name", "needs a time in `path`"),
        ("path: 's3://logs', s3: {endpoint: 'minio:9000'}", "must be a URL"),
    ] {
        Site::with_config(&config("", archive)).shipq(&["check", "-c", "shipq.yaml"]).exits(2).says(message);
    }
}

#[test]
fn a_wiped_data_folder_overwrites_nothing() {
    let site = Site::with_config(&config("", "path: out, compression: none"));
    for numbers in [0..5, 5..10] {
        site.write("in/app.log", numbered_lines(numbers));
        site.once();
        fs::remove_dir_all(site.path("data")).unwrap();
    }
    assert_each_once(seqs(&archived(&site, "out", ".ndjson")), 0..10);
}

#[test]
fn a_blocked_folder_holds_the_data_until_it_is_cleared() {
    let site = Site::with_config(&config("", "path: out, compression: none, batch: {interval: 50ms}"));
    site.write("out", "a file where the folder should be");
    site.write("in/app.log", numbered_lines(0..100));
    site.shipq(&["check", "-c", "shipq.yaml", "--connect"]).exits(1).says("is not a folder");
    let _daemon = site.start();
    eventually("the error shows", || site.destination("cold")["last_error"].to_string().contains("/out"));
    fs::remove_file(site.path("out")).unwrap();
    site.wait_delivered("cold", 100);
    assert_each_once(seqs(&archived(&site, "out", ".ndjson")), 0..100);
}

/// Kills the daemon `kills` times, each time running `feed` first; then lets it finish.
fn kill_repeatedly(site: &Site, kills: u64, mut feed: impl FnMut(u64)) {
    let mut rng = fastrand::Rng::with_seed(kills);
    for round in 0..kills {
        feed(round);
        let daemon = site.start();
        std::thread::sleep(Duration::from_millis(rng.u64(0..250)));
        daemon.kill();
    }
    site.once();
}

fn lines_survive_kills(kills: u64) {
    let archive = "path: 'out/{level}', compression: none, done_marker: true, batch: {size: 32KiB, interval: 20ms}";
    let site = Site::with_config(&config("", archive));
    kill_repeatedly(&site, kills, |round| site.append("in/app.log", numbered_lines(round * 3000..(round + 1) * 3000)));
    assert_each_once(seqs(&archived(&site, "out", ".ndjson")), 0..kills * 3000);
    assert_eq!(site.files("out", ".done").len(), site.files("out", ".ndjson").len());
    assert_eq!(hidden_entries(&site.path("out")), 0);
}

#[test]
fn kills_lose_and_double_nothing() {
    lines_survive_kills(6);
}

fn whole_files_config(archive: &str) -> String {
    config("whole_files: true", archive).replace("    processors: [{type: json}, {type: time, field: time}]\n", "")
}

/// A finished file, as old as if it had been idle for a day.
fn write_finished(site: &Site, name: &str, content: &[u8]) {
    let draft = site.write("draft", content);
    let yesterday = std::time::SystemTime::now() - Duration::from_secs(86_400);
    fs::File::open(&draft).unwrap().set_modified(yesterday).unwrap();
    fs::create_dir_all(site.path("in")).unwrap();
    fs::rename(draft, site.path("in").join(name)).unwrap();
}

#[test]
#[ignore = "needs codecs"]
fn a_whole_file_becomes_one_object_byte_for_byte_across_batches() {
    let archive = "path: 'out/%F', date_from: file_name, done_marker: true, batch: {size: 1MiB}";
    let site = Site::with_config(&whole_files_config(archive));
    let files = [("2026-05-06", noise(3_500_000)), ("2026-05-07", b"\xef\xbb\xbfone\r\n\r\nno newline".to_vec())];
    for (day, content) in &files {
        write_finished(&site, &format!("app-{day}.bin"), content);
    }
    site.once();
    for (day, content) in &files {
        let found = site.files(format!("out/{day}"), "");
        assert!(found[0].to_str().unwrap().ends_with(&format!("-app-{day}.bin.gz")), "{found:?}");
        assert_eq!(found[1..], [found[0].with_extension("gz.done")]);
        assert!(decompress(&found[..1]) == *content);
    }
    assert_eq!(site.files("data", ".json"), [] as [PathBuf; 0], "no gathered file is left");
}

#[test]
fn a_whole_file_that_lacks_pieces_is_never_passed_off_as_complete() {
    let letters = "      letters: {type: archive, path: letters, compression: none, input: dead_letters}\n";
    let archive = "path: out, compression: none, when: '$_file_offset < 1 || $_file_offset > 2000000'";
    let site = Site::with_config(&(whole_files_config(archive) + letters));
    let content = noise(2_500_000);
    for (name, content) in [("cut.bin", &content[..]), ("next.bin", b"next")] {
        write_finished(&site, name, content);
        site.once();
    }
    let [next, partial] = ["-next.bin", "-cut.bin.partial"].map(|name| fs::read(&site.files("out", name)[0]).unwrap());
    assert!(next == b"next" && partial == content[..1 << 20] && site.files("out", "").len() == 2);
    let letters = archived(&site, "letters", ".ndjson");
    assert_eq!(letters.len(), 1);
    assert!(letters[0]["reason"].as_str().unwrap().contains("earlier pieces"));
}

fn whole_files_survive_kills(kills: u64) {
    let site =
        Site::with_config(&whole_files_config("path: out, compression: none, batch: {size: 1MiB, interval: 20ms}"));
    let content = |round: u64| noise(2_500_000 + round as usize);
    kill_repeatedly(&site, kills, |round| write_finished(&site, &format!("{round}.bin"), &content(round)));
    assert_eq!(site.files("out", "").len() as u64, kills);
    for round in 0..kills {
        assert!(fs::read(&site.files("out", &format!("-{round}.bin"))[0]).unwrap() == content(round));
    }
}

#[test]
fn kills_leave_each_whole_file_once() {
    whole_files_survive_kills(4);
}

mod slow {
    #[test]
    #[ignore = "slow"]
    fn a_hundred_kills_lose_and_double_nothing() {
        super::lines_survive_kills(100);
    }

    #[test]
    #[ignore = "slow"]
    fn forty_kills_leave_each_whole_file_once() {
        super::whole_files_survive_kills(40);
    }
}
