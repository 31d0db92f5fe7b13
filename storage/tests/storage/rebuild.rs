//! A state database that is lost, stale, corrupt or someone else's.

use shipq_storage::fs::fake::FakeFileSystem;
use shipq_storage::*;

use crate::rig::*;

/// 100 records delivered and cleaned up, and 100 more waiting.
fn half_delivered() -> Rig {
    let rig = Rig::new(limit(8 << 10));
    let consumer = rig.consumer("out");
    rig.write_blocks(0..100);
    drain(&consumer);
    assert!(rig.clean() > 0);
    rig.write_blocks(100..200);
    rig
}

fn assert_rebuilt(rig: &Rig, how: &str) {
    assert!(rig.queue.recovery().iter().any(|note| note.contains(how)), "{:?}", rig.queue.recovery());
    assert_eq!(next_number(&rig.queue).unwrap(), 200);
    assert_eq!(drain(&rig.consumer("out")), all(100..200));
    assert_eq!(rig.consumer("out").state().gaps, 0);
}

#[test]
fn a_lost_database_comes_back_with_positions_cursors_and_identity() {
    let mut rig = half_delivered();
    let identity = rig.queue.identity();
    rig.reboot(|fs| remove(fs, &["state.redb"]));
    assert_rebuilt(&rig, "was lost");
    assert_eq!(rig.queue.identity(), identity);
    rig.reboot(|_| {});
    assert_eq!(rig.queue.recovery(), Vec::<String>::new());
}

#[test]
fn a_position_whose_frames_are_long_gone_is_in_the_checkpoint() {
    let mut rig = Rig::new(limit(8 << 10));
    let quiet = StateUpdate { key: b"file".to_vec(), value: Some(b"offset".to_vec()) };
    rig.queue.appender("quiet").append(&[], &[quiet]).unwrap();
    rig.write_blocks(0..120);
    drain(&rig.consumer("out"));
    rig.clean();
    rig.reboot(|fs| remove(fs, &["state.redb"]));
    assert_eq!(rig.queue.source_state("quiet").unwrap(), [(b"file".to_vec(), b"offset".to_vec())]);
}

#[test]
fn a_corrupt_database_is_set_aside() {
    let damages: [fn(&mut Vec<u8>); 4] = [
        |bytes| bytes.fill(0),
        |bytes| bytes.truncate(5000),
        |bytes| bytes[..9].fill(b'x'),
        |bytes| bytes.iter_mut().skip(4096).step_by(61).for_each(|byte| *byte ^= 1),
    ];
    for damage in damages {
        let mut rig = half_delivered();
        rig.reboot(|fs| edit(fs, &file("state.redb"), damage));
        assert_rebuilt(&rig, "state.redb.damaged");
        assert!(rig.fs.contents(&file("state.redb.damaged")).is_some());
    }
}

#[test]
fn another_queues_database_is_set_aside() {
    let other = FakeFileSystem::new(9);
    open(&other, Limits::default()).unwrap();
    let mut rig = half_delivered();
    rig.reboot(|fs| fs.set_contents(&file("state.redb"), other.contents(&file("state.redb")).as_deref()).unwrap());
    assert_rebuilt(&rig, "another queue");
}

#[test]
fn a_database_older_than_the_checkpoint_is_brought_up_to_date() {
    let mut rig = Rig::new(limit(8 << 10));
    let consumer = rig.consumer("out");
    rig.write_blocks(0..50);
    let old = rig.fs.contents(&file("state.redb"));
    rig.write_blocks(50..100);
    drain(&consumer);
    rig.clean();
    rig.write_blocks(100..200);
    rig.reboot(|fs| fs.set_contents(&file("state.redb"), old.as_deref()).unwrap());
    assert_rebuilt(&rig, "out of date");
}

#[test]
fn the_mark_shows_up_a_database_just_one_commit_behind() {
    let mut rig = half_delivered();
    let old = rig.fs.contents(&file("state.redb"));
    rig.write(200..210);
    rig.kill(|fs| fs.set_contents(&file("state.redb"), old.as_deref()).unwrap());
    assert_eq!((next_number(&rig.queue).unwrap(), drain(&rig.consumer("out"))), (210, all(100..210)));
}

#[test]
fn without_the_mark_the_frames_show_up_a_database_two_commits_behind() {
    let mut rig = half_delivered();
    let old = rig.fs.contents(&file("state.redb"));
    rig.write_blocks(200..220);
    rig.reboot(|fs| {
        remove(fs, &["mark", "cursors.0", "cursors.1"]);
        fs.set_contents(&file("state.redb"), old.as_deref()).unwrap();
    });
    assert_eq!((next_number(&rig.queue).unwrap(), drain(&rig.consumer("out"))), (220, all(100..220)));
}

#[test]
fn a_database_from_before_a_rebuild_never_passes_for_current() {
    let mut rig = half_delivered();
    let old = rig.fs.contents(&file("state.redb"));
    rig.reboot(|fs| remove(fs, &["state.redb", "mark"]));
    drain(&rig.consumer("out"));
    rig.reboot(|fs| fs.set_contents(&file("state.redb"), old.as_deref()).unwrap());
    assert!(rig.queue.recovery()[0].contains("out of date"));
}

#[test]
fn with_nothing_but_segments_no_destination_skips_the_backlog() {
    let mut rig = half_delivered();
    let identity = rig.queue.identity();
    rig.reboot(|fs| remove(fs, &["state.redb", "checkpoint", "mark", "cursors.0", "cursors.1"]));
    rig.reboot(|_| {});
    let consumer = rig.queue.consumer("out", ConsumerOptions { start: Start::End, ..Default::default() }).unwrap();
    assert!(drain(&consumer).ends_with(&all(100..200)));
    assert_eq!(next_number(&rig.queue).unwrap(), 200);
    assert_ne!(rig.queue.identity(), identity);
}

#[test]
fn a_rebuild_steps_over_corruption_but_stops_at_a_torn_append() {
    let mut rig = Rig::new(Limits::default());
    rig.write_blocks(0..30);
    let (data, spans) = lines(["30", "31"]);
    let block = NewBlock { origin: &origin(), received_us: 0, data: &data, spans: &spans };
    rig.queue.appender("in").append(&[block, block], &[StateUpdate { key: b"next".to_vec(), value: None }]).unwrap();
    rig.kill(|fs| {
        remove(fs, &["state.redb", "mark"]);
        edit(fs, &segments(fs)[0], |bytes| {
            bytes[30] ^= 1;
            bytes.pop();
        });
    });
    let (kept, gaps) = rig.stored();
    assert_eq!((kept, gaps[0].records, next_number(&rig.queue).unwrap()), (all(10..30), 10, 30));
}

#[test]
pub fn frames_taken_back_from_the_cache_are_made_durable() {
    let mut rig = half_delivered();
    append(&rig.queue.appender("in"), 200..210).unwrap();
    rig.kill(|fs| remove(fs, &["state.redb"]));
    rig.reboot(|_| {});
    assert_eq!((next_number(&rig.queue).unwrap(), drain(&rig.consumer("out"))), (210, all(100..210)));
}

/// Four records delivered, and a batch of four more begun, with one letter.
fn with_open_intent() -> Rig {
    let rig = Rig::new(Limits::default());
    let consumer = rig.consumer("out");
    rig.write(0..4);
    drain(&consumer);
    rig.write(4..8);
    let range = consumer.pending(Stream::Records).range;
    let letters = sort(&consumer, Stream::Records, range, |n| (n == 5).then_some("bad")).unwrap().1;
    consumer.begin(intent(Stream::Records, range), letters).unwrap();
    rig
}

#[test]
fn a_database_lost_after_a_kill_repeats_nothing_and_keeps_the_open_batch() {
    let mut rig = with_open_intent();
    let before = rig.consumer("out").state();
    rig.kill(|fs| remove(fs, &["state.redb"]));
    assert_eq!((rig.consumer("out").state(), rig.queue.stats().rebuilds), (before, 1));
    rig.consumer("out").finish(3, DeadLetters::new()).unwrap();
    assert_eq!(numbers_in(&exported(&rig.queue).unwrap()), [5]);
}

#[test]
pub fn an_intent_that_only_the_checkpoint_knows_is_dropped() {
    let mut rig = with_open_intent();
    rig.queue.checkpoint().unwrap();
    rig.reboot(|fs| remove(fs, &["state.redb", "cursors.0", "cursors.1"]));
    assert_eq!((rig.queue.stats().dead_letter_bytes, drain(&rig.consumer("out"))), (0, all(4..8)));
}

#[test]
fn a_database_that_rots_while_open_is_found_by_verify_and_rebuilt_by_repair() {
    let rig = half_delivered();
    edit(&rig.fs, &file("state.redb"), |bytes| bytes.iter_mut().skip(4096).step_by(61).for_each(|byte| *byte ^= 1));
    assert!(!rig.queue.verify().unwrap().problems.is_empty());
    assert!(rig.queue.repair().unwrap().is_ok());
    assert_rebuilt(&rig, "rebuilt");
}

#[test]
fn a_cloned_folder_never_gives_the_same_id_to_different_records() {
    let mut rig = half_delivered();
    let fs = rig.fs.fork(5);
    let clone = Rig { queue: open(&fs, rig.queue.limits()).unwrap(), fs };
    rig.kill(|_| {});
    let ids = [&rig, &clone].map(|rig| {
        rig.write(200..201);
        pending_blocks(&rig.consumer("out"), Stream::Records).pop().unwrap().id(0)
    });
    assert!(ids[0].record == ids[1].record && ids[0] != ids[1]);
    assert_ne!(clone.queue.renew_identity().unwrap(), rig.queue.identity());
    assert_eq!(drain(&clone.consumer("out")), all(100..201), "frames outlast a change of identity");
}
