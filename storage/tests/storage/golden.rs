//! Each format, pinned by a data folder that it wrote. If a test here fails, users' folders would no longer open:
//! add a format and a folder beside these, and leave these as they are.
//!
//! A folder is kept as a hex listing, so that it can be reviewed. Rows of zeros are left out.

use std::fmt::Write;
use std::path::{Path, PathBuf};

use shipq_storage::fs::fake::{FakeFileSystem, Fault};
use shipq_storage::*;

use crate::rig::*;

const FORMATS: [&str; 2] = [include_str!("../golden/format-1.hex"), include_str!("../golden/format-2.hex")];
/// Some of the letters go to a file, and some stay in the database.
const LIMITS: Limits = Limits { max_bytes: 4 << 10, retain: std::time::Duration::ZERO, dead_letter_bytes: 3000 };
const ROW_BYTES: usize = 48;

/// Uses everything that is stored: a source's state, letters on each kind of shelf, a gap, an open intent.
fn write_folder() -> FakeFileSystem {
    let rig = Rig::new(LIMITS);
    let options = ConsumerOptions { input: Input::DeadLetters, ..ConsumerOptions::default() };
    let (out, table) = (rig.consumer("out"), rig.queue.consumer("table", options).unwrap());
    rig.write_blocks(0..20);
    deliver(&out, Stream::Records, |n| [(3, "early"), (14, "late")].iter().find(|bad| bad.0 == n).map(|bad| bad.1))
        .unwrap();
    deliver(&table, Stream::DeadLetters, |n| (n == 14).then_some("no column")).unwrap();
    rig.queue.replay_letters(&LetterFilter { reason: Some("early".into()), destination: None }).unwrap();
    rig.clean();
    rig.write_blocks(20..50);
    let range = Range::new(out.state().cursor, rig.queue.position_at(25).unwrap());
    let mut letters = sort(&out, Stream::Records, range, |n| (n == 21).then_some("held")).unwrap().1;
    letters.push_gap(&Gap::new(Position::default(), range.start, GapCause::Evicted));
    out.begin(intent(Stream::Records, range), letters).unwrap();
    out.set_last_error(Some("timed out".into())).unwrap();
    table.set_paused(true).unwrap();
    rig.queue.checkpoint().unwrap();
    rig.fs
}

fn files(fs: &FakeFileSystem) -> Vec<(PathBuf, Vec<u8>)> {
    let paths =
        fs.names(Path::new(QUEUE_DIR)).into_iter().map(|name| file(&name)).chain([Path::new(DATA).join("FORMAT")]);
    paths.map(|path| (path.clone(), fs.contents(&path).unwrap())).collect()
}

fn listing(fs: &FakeFileSystem) -> String {
    let mut text = String::new();
    for (path, bytes) in files(fs) {
        writeln!(text, "{} {}", path.display(), bytes.len()).unwrap();
        for (index, row) in bytes.chunks(ROW_BYTES).enumerate().filter(|(_, row)| row.iter().any(|&byte| byte != 0)) {
            let hex: String = row.iter().map(|byte| format!("{byte:02x}")).collect();
            writeln!(text, "{} {hex}", index * ROW_BYTES).unwrap();
        }
    }
    text
}

fn golden_folder(listing: &str) -> FakeFileSystem {
    let fs = FakeFileSystem::new(77);
    Path::new(QUEUE_DIR)
        .ancestors()
        .collect::<Vec<_>>()
        .iter()
        .rev()
        .skip(1)
        .for_each(|dir| fs.create_dir(dir).unwrap());
    let mut files: Vec<(&str, Vec<u8>)> = Vec::new();
    for (left, right) in listing.lines().map(|line| line.split_once(' ').unwrap()) {
        let Ok(offset) = left.parse::<usize>() else {
            files.push((left, vec![0; right.parse().unwrap()]));
            continue;
        };
        let row = (0..right.len()).step_by(2).map(|at| u8::from_str_radix(&right[at..at + 2], 16).unwrap());
        files.last_mut().unwrap().1.splice(offset..offset + right.len() / 2, row);
    }
    files.iter().for_each(|(path, bytes)| fs.set_contents(Path::new(path), Some(bytes)).unwrap());
    fs.lose_power(Some(fs::fake::Survival::Everything));
    fs
}

fn assert_everything_is_in(fs: &FakeFileSystem) {
    let queue = open(fs, LIMITS).unwrap();
    let (out, table) = (queue.stored_consumer("out").unwrap(), queue.stored_consumer("table").unwrap());
    assert_eq!((queue.recovery(), queue.verify().unwrap().is_ok(), next_number(&queue).unwrap()), (vec![], true, 50));
    let state = out.state();
    assert_eq!((state.cursor.record, state.delivered, state.last_error.as_deref()), (20, 18, Some("timed out")));
    assert_eq!(state.intent, Some(intent(Stream::Records, Range::new(state.cursor, queue.position_at(25).unwrap()))));
    assert!(table.state().paused && table.input() == Input::DeadLetters);

    let blocks = pending_blocks(&out, Stream::Records);
    assert_eq!(
        (numbers_in(&blocks), &*blocks[0].origin, blocks[0].received_us),
        (all(20..50), &origin(), RECEIVED_US + 20)
    );
    assert_eq!(blocks[0].id(1).to_string(), "c7f4e5c44c95357a-21");
    assert_eq!(numbers_in(&pending_blocks(&out, Stream::Replay)), [3]);
    out.finish(4, DeadLetters::new()).unwrap();
    let reasons: Vec<_> =
        exported(&queue).unwrap().iter().map(|block| block.letter(0).unwrap().reason.to_string()).collect();
    assert_eq!(
        reasons,
        ["late", "held", "gap: 20 records from position 0 were skipped because the queue was full", "no column"]
    );
}

#[test]
fn a_folder_of_each_format_opens_with_everything_in_it() {
    FORMATS.iter().for_each(|listing| assert_everything_is_in(&golden_folder(listing)));
}

#[test]
fn a_power_cut_at_any_step_of_the_upgrade_costs_nothing() {
    let old = golden_folder(FORMATS[0]);
    for step in 0.. {
        let fs = old.fork(step);
        fs.plan(step, Fault::Crash);
        let _queue = open(&fs, LIMITS);
        if !fs.has_crashed() {
            return assert!(step > 30);
        }
        fs.lose_power(None);
        assert_everything_is_in(&fs);
    }
}

#[test]
fn an_upgrade_without_room_changes_nothing() {
    let fs = golden_folder(FORMATS[0]);
    let format = || files(&fs).into_iter().find(|(path, _)| path.ends_with("FORMAT")).unwrap();
    let before = format();
    fs.set_capacity(Some(fs.used_bytes() + 1000));
    assert!(open(&fs, LIMITS).unwrap_err().to_string().contains("free bytes; make room"));
    assert_eq!(format(), before);
    fs.set_capacity(None);
    assert_everything_is_in(&fs);
}

#[test]
fn a_checkpoint_of_each_format_stands_in_for_its_database() {
    for (listing, loses_letters) in FORMATS.into_iter().zip([true, false]) {
        let fs = golden_folder(listing);
        remove(&fs, &["state.redb", "cursors.0", "cursors.1"]);
        let queue = open(&fs, LIMITS).unwrap();
        assert_eq!(queue.recovery().contains(&"2 dead letters were lost with the database".to_owned()), loses_letters);
        assert_eq!((next_number(&queue).unwrap(), drain(&queue.stored_consumer("out").unwrap())), (50, all(20..50)));
    }
}

#[test]
fn the_same_history_still_writes_the_same_bytes() {
    let fs = write_folder();
    if let Some(path) = std::env::var_os("SHIPQ_WRITE_GOLDEN") {
        std::fs::write(path, listing(&fs)).unwrap();
    }
    // Where redb puts its pages is its own affair. The checkpoint holds the same values.
    let ours = |fs| files(fs).into_iter().filter(|(path, _)| !path.ends_with("state.redb")).collect::<Vec<_>>();
    assert_eq!(ours(&fs), ours(&golden_folder(FORMATS[FORMATS.len() - 1])));
}
