//! Dead letters in files: what that keeps out of the database, and what damage to either costs.

use std::path::{Path, PathBuf};

use shipq_storage::*;

use crate::rig::*;

/// Small enough that three batches of letters fill a file.
const LIMITS: Limits = Limits { max_bytes: 1 << 20, retain: std::time::Duration::ZERO, dead_letter_bytes: 8000 };

fn letter_files(rig: &Rig) -> Vec<PathBuf> {
    rig.fs.names(Path::new(QUEUE_DIR)).iter().filter(|name| name.ends_with(".letters")).map(|name| file(name)).collect()
}

/// Refuses batches of ten, by parity.
fn refuse(rig: &Rig, numbers: std::ops::Range<u64>) {
    for first in numbers.step_by(10) {
        rig.write(first..first + 10);
        deliver(&rig.consumer("out"), Stream::Records, |n| Some(["even", "odd"][n as usize % 2])).unwrap();
    }
}

/// 70 letters: two files of 30, and 10 in the database.
fn two_files() -> Rig {
    let rig = Rig::new(LIMITS);
    refuse(&rig, 0..70);
    assert_eq!(letter_files(&rig).len(), 2);
    rig
}

fn listed(rig: &Rig) -> Vec<u64> {
    numbers_in(&exported(&rig.queue).unwrap())
}

#[test]
pub fn letters_in_files_outlast_a_power_cut() {
    let mut rig = two_files();
    rig.reboot(|_| {});
    assert_eq!(listed(&rig), all(0..70));
}

#[test]
fn the_database_and_the_start_stay_small_however_many_letters_there_are() {
    let mut rig = Rig::new(Limits::default());
    let mut rng = fastrand::Rng::with_seed(1);
    let noise: Vec<_> = (0..32 << 10).flat_map(|_| rng.u64(..).to_le_bytes()).collect();
    let (data, spans) = lines([&noise[..], &noise[..4000]]);
    let (block, consumer) = (Block::new(origin(), 0, data, spans), rig.consumer("out"));
    for index in [0; 12].into_iter().chain([1; 500]) {
        let mut letters = DeadLetters::new();
        letters.push(&block, index, None, "noise");
        consumer.advance_over(Stream::Records, Range::default(), 0, letters).unwrap();
    }
    drop(consumer);
    let before = rig.fs.steps();
    rig.reboot(|_| {});
    assert!(rig.queue.stats().dead_letter_bytes > 5 << 20);
    assert!(rig.fs.contents(&file("state.redb")).unwrap().len() < 2 << 20);
    assert!(rig.fs.steps() - before < 200, "{} steps", rig.fs.steps() - before);
}

#[test]
fn a_purge_or_a_delivered_replay_deletes_the_files_at_once() {
    let rig = two_files();
    let odd = LetterFilter { reason: Some("odd".into()), destination: None };
    assert_eq!(rig.queue.purge_letters(&odd).unwrap(), 35);
    assert_eq!(rig.queue.replay_letters(&LetterFilter::default()).unwrap(), 35);
    let replayed = deliver(&rig.consumer("out"), Stream::Replay, |_| None).unwrap();
    assert_eq!((replayed, letter_files(&rig)), ((0..70).step_by(2).collect(), vec![]));

    refuse(&rig, 70..140);
    assert_eq!(rig.queue.purge_letters(&LetterFilter::default()).unwrap(), 70);
    assert_eq!((letter_files(&rig), rig.queue.stats().dead_letter_bytes), (vec![], 0));
}

#[test]
fn letters_in_files_follow_a_rename() {
    let rig = two_files();
    rig.queue.rename_consumer("out", "new").unwrap();
    assert_eq!(rig.queue.list_letters(&LetterFilter::default()).unwrap()[0].destination, "new");
    rig.queue.replay_letters(&LetterFilter { reason: Some("odd".into()), destination: Some("new".into()) }).unwrap();
    assert_eq!(pending_blocks(&rig.consumer("new"), Stream::Replay).iter().map(Block::len).sum::<usize>(), 35);
}

#[test]
fn a_lost_database_costs_no_letter_and_doubles_none() {
    for power_cut in [false, true] {
        let mut rig = two_files();
        rig.queue.checkpoint().unwrap();
        refuse(&rig, 70..110);
        let lose = |fs: &fs::fake::FakeFileSystem| fs.set_contents(&file("state.redb"), None).unwrap();
        if power_cut {
            rig.reboot(lose)
        } else {
            rig.kill(lose)
        }
        // After the power cut the cursor is back at the checkpoint, and so are the letters.
        deliver(&rig.consumer("out"), Stream::Records, |_| Some("again")).unwrap();
        assert_eq!(listed(&rig), all(0..110));
    }
}

#[test]
fn with_no_copy_of_the_state_left_the_files_are_listed_again() {
    let mut rig = two_files();
    rig.reboot(|fs| remove(fs, &["state.redb", "checkpoint", "cursors.0", "cursors.1"]));
    assert_eq!(listed(&rig), all(0..60));
}

#[test]
fn damage_costs_one_file_and_leaves_a_letter_that_says_so() {
    let rig = two_files();
    let path = letter_files(&rig).remove(0);
    edit(&rig.fs, &path, |bytes| bytes[100] ^= 1);
    let notice = format!("gap: 30 records from position 0 are lost to damage in {} at byte 0", path.display());
    let assert_listed = || {
        let blocks = exported(&rig.queue).unwrap();
        assert_eq!((blocks[0].raw(0), numbers_in(&blocks[1..])), (notice.as_bytes(), all(30..70)));
    };
    assert_listed();
    let found = rig.queue.verify().unwrap();
    assert_eq!((found.is_ok(), found.dead_letters), (false, 40));
    assert!(rig.queue.repair().unwrap().is_ok());
    assert_listed();
    assert_eq!(rig.queue.stats().dead_letters, 41);
    assert!(rig.fs.contents(&path.with_extension("letters.damaged")).is_some());
}

#[test]
fn a_replay_goes_past_a_missing_file_with_an_exact_gap() {
    let rig = two_files();
    rig.queue.replay_letters(&LetterFilter::default()).unwrap();
    rig.fs.set_contents(&letter_files(&rig)[1], None).unwrap();
    let consumer = rig.consumer("out");
    assert_eq!(deliver(&consumer, Stream::Replay, |_| None).unwrap(), [all(0..30), all(60..70)].concat());
    assert_eq!((consumer.state().gaps, consumer.state().gap_records), (1, 30));
}
