//! Appending, committing, reading and moving cursors when nothing goes wrong.

use std::sync::Arc;

use shipq_storage::*;

use crate::rig::*;

#[test]
fn records_are_invisible_until_committed() {
    let rig = Rig::new(Limits::default());
    let consumer = rig.consumer("out");
    let ticket = append(&rig.queue.appender("in"), 0..3).unwrap();
    assert_eq!(rig.queue.is_committed(ticket), Ok(false));
    assert_eq!(consumer.pending(Stream::Records), Backlog::default());

    assert!(rig.queue.commit().unwrap());
    assert_eq!(rig.queue.is_committed(ticket), Ok(true));
    assert_eq!(consumer.pending(Stream::Records).oldest_received_us, Some(RECEIVED_US));
    let blocks = pending_blocks(&consumer, Stream::Records);
    assert_eq!((numbers_in(&blocks), &*blocks[0].origin), (all(0..3), &origin()));
}

#[test]
pub fn committed_records_outlast_a_power_cut() {
    let mut rig = Rig::new(Limits::default());
    rig.write(0..3);
    rig.reboot(|_| {});
    assert_eq!(rig.stored(), (all(0..3), vec![]));
}

#[test]
pub fn a_new_queue_keeps_its_identity_through_a_power_cut() {
    let mut rig = Rig::new(Limits::default());
    let identity = rig.queue.identity();
    rig.reboot(|_| {});
    assert_eq!(rig.queue.identity(), identity);
}

#[test]
fn the_names_of_sources_follow_their_keys() {
    let rig = Rig::new(Limits::default());
    assert_eq!(rig.queue.source_names().unwrap(), Vec::<String>::new());
    rig.write(0..3);
    assert_eq!(rig.queue.source_names().unwrap(), ["in"]);
    rig.queue.remove_source("in").unwrap();
    assert_eq!(rig.queue.source_names().unwrap(), Vec::<String>::new());
}

#[test]
fn an_idle_queue_does_no_io() {
    let rig = Rig::new(Limits::default());
    let consumer = rig.consumer("out");
    rig.write(0..3);
    drain(&consumer);
    rig.queue.checkpoint().unwrap();
    let steps = rig.fs.steps();
    assert!(!rig.queue.commit().unwrap());
    rig.clean();
    rig.queue.stats();
    rig.queue.checkpoint().unwrap();
    consumer.settle().unwrap();
    consumer.set_last_error(None).unwrap();
    consumer.set_paused(false).unwrap();
    consumer.pending(Stream::Records);
    consumer.pending(Stream::Replay);
    assert_eq!(rig.fs.steps(), steps);
}

#[test]
fn start_up_does_not_read_the_backlog() {
    let steps_to_open = |records| {
        let mut rig = Rig::new(limit(64 << 10));
        rig.write_blocks(0..records);
        let before = rig.fs.steps();
        rig.reboot(|_| {});
        (rig.fs.steps() - before, rig.queue.stats().segments)
    };
    let (small, large) = (steps_to_open(100), steps_to_open(1900));
    assert!(large.1 >= 7 && large.0 <= small.0 + 5, "{small:?} {large:?}");
}

#[test]
fn a_source_that_starts_again_sees_its_uncommitted_position() {
    let rig = Rig::new(Limits::default());
    append(&rig.queue.appender("in"), 0..3).unwrap();
    assert_eq!(next_number(&rig.queue).unwrap(), 3);
}

#[test]
fn state_alone_can_be_stored_and_deleted_without_making_a_backlog() {
    let mut rig = Rig::new(Limits::default());
    let update = |key: &[u8], value: Option<&[u8]>| StateUpdate { key: key.to_vec(), value: value.map(<[u8]>::to_vec) };
    rig.queue.appender("a").append(&[], &[update(b"x", Some(b"1")), update(b"y", Some(b"2"))]).unwrap();
    rig.queue.appender("a").append(&[], &[update(b"x", None)]).unwrap();
    rig.queue.appender("ab").append(&[], &[update(b"", Some(b"3"))]).unwrap();
    rig.queue.commit().unwrap();
    rig.reboot(|_| {});
    assert_eq!(rig.queue.source_state("a").unwrap(), [(b"y".to_vec(), b"2".to_vec())]);
    assert_eq!(rig.queue.source_names().unwrap(), ["a", "ab"]);
    assert!(rig.consumer("out").pending(Stream::Records).range.is_empty());
}

#[test]
fn spans_that_make_no_sense_are_refused_and_nothing_is_written() {
    let rig = Rig::new(Limits::default());
    for spans in [vec![Span { start: 0, len: 9 }], vec![Span { start: 1, len: 2 }, Span { start: 2, len: 1 }]] {
        let block = NewBlock { origin: &origin(), received_us: 0, data: b"abcd", spans: &spans };
        assert!(matches!(rig.queue.appender("in").append(&[block], &[]), Err(AppendError::Failed(Error::Invalid(_)))));
    }
    assert!(!rig.queue.commit().unwrap());
}

#[test]
fn a_run_holds_a_bounded_number_of_tiny_records() {
    let rig = Rig::new(Limits::default());
    let (data, spans) = lines(std::iter::repeat_n("a", 100_000));
    rig.queue
        .appender("in")
        .append(&[NewBlock { origin: &origin(), received_us: 0, data: &data, spans: &spans }], &[])
        .unwrap();
    rig.queue.commit().unwrap();
    let runs = rig.queue.read(rig.queue.stats().undelivered);
    let records: Vec<u64> = runs.map(|run| run.unwrap().iter().map(|item| item.range().records()).sum()).collect();
    assert!(records.iter().sum::<u64>() == 100_000 && records.iter().all(|&count| count <= 32_768), "{records:?}");
}

#[test]
fn ids_outlast_a_restart_and_new_records_get_a_new_epoch() {
    let mut rig = Rig::new(Limits::default());
    rig.write(0..1);
    let before = pending_blocks(&rig.consumer("out"), Stream::Records)[0].id(0);
    rig.reboot(|_| {});
    rig.write(1..2);
    let blocks = pending_blocks(&rig.consumer("out"), Stream::Records);
    assert_eq!(blocks[0].id(0), before);
    assert_eq!(blocks[1].id(0).record, 1);
    assert_ne!(blocks[1].id(0).epoch, before.epoch);
}

#[test]
pub fn an_intent_outlasts_a_power_cut_and_bars_a_second() {
    let mut rig = Rig::new(Limits::default());
    rig.write(0..5);
    let open = intent(Stream::Records, rig.consumer("out").pending(Stream::Records).range);
    rig.consumer("out").begin(open.clone(), DeadLetters::new()).unwrap();
    rig.reboot(|_| {});
    let consumer = rig.consumer("out");
    assert_eq!(consumer.state().intent.as_ref(), Some(&open));
    assert!(consumer.begin(open.clone(), DeadLetters::new()).is_err());
    consumer.finish(5, DeadLetters::new()).unwrap();
    assert_eq!((consumer.state().cursor, consumer.state().delivered), (open.range.end, 5));
    assert!(consumer.finish(5, DeadLetters::new()).is_err());
    assert!(matches!(consumer.begin(open, DeadLetters::new()), Err(Error::CursorMoved { start: 0, cursor: 5 })));
}

#[test]
fn a_new_consumer_starts_where_it_asks_and_an_old_one_where_it_was() {
    let rig = Rig::new(Limits::default());
    let at_end = ConsumerOptions { start: Start::End, ..ConsumerOptions::default() };
    rig.consumer("old");
    rig.write(0..5);
    let (new, old) = (rig.queue.consumer("new", at_end).unwrap(), rig.queue.consumer("old", at_end).unwrap());
    rig.write(5..7);
    assert_eq!((drain(&new), drain(&old)), (all(5..7), all(0..7)));
}

#[test]
fn a_rewind_delivers_again_under_new_ids_and_waits_for_an_open_intent() {
    let rig = Rig::new(Limits::default());
    let consumer = rig.consumer("out");
    rig.write_blocks(0..20);
    let first = pending_blocks(&consumer, Stream::Records)[1].id(0);
    drain(&consumer);
    rig.write(20..21);
    consumer.begin(intent(Stream::Records, consumer.pending(Stream::Records).range), DeadLetters::new()).unwrap();
    consumer.rewind(rig.queue.position_at_time(RECEIVED_US + 1).unwrap()).unwrap();
    assert_eq!(consumer.state().cursor.record, 20);
    consumer.finish(1, DeadLetters::new()).unwrap();

    assert_eq!(pending_blocks(&consumer, Stream::Records)[0].id(0), RecordId { rewinds: 1, ..first });
    assert!(consumer.rewind(rig.queue.stats().end).is_err(), "a rewind never skips");
    assert_eq!(drain(&consumer), all(10..21));
}

#[test]
fn stored_names_can_be_adopted_or_dropped() {
    let mut rig = Rig::new(limit(8 << 10));
    rig.write(0..4);
    deliver(&rig.consumer("old"), Stream::Records, |n| (n == 1).then_some("bad")).unwrap();
    rig.consumer("gone");
    rig.write_blocks(4..104);
    assert!(matches!(rig.queue.rename_consumer("old", "gone"), Err(Error::Exists { .. })));
    rig.queue.rename_consumer("old", "new").unwrap();
    rig.queue.rename_source("in", "files").unwrap();
    rig.reboot(|_| {});

    assert_eq!(
        (rig.queue.consumer_names(), rig.queue.source_names().unwrap()),
        (vec!["gone".into(), "new".into()], vec!["files".into()])
    );
    assert_eq!(&*exported(&rig.queue).unwrap()[0].letter(0).unwrap().destination, "new");
    assert_eq!((rig.consumer("new").state().dead_letters, drain(&rig.consumer("new"))), (1, all(4..104)));
    assert_eq!(rig.clean(), 0, "a destination that left the config still holds its records");
    rig.queue.remove_consumer("gone").unwrap();
    assert!(rig.clean() > 0);
    rig.queue.remove_source("files").unwrap();
    assert!(matches!(rig.queue.remove_source("files"), Err(Error::NotFound { .. })));
}

#[test]
fn threads_append_commit_deliver_and_clean_at_once_on_a_real_disk() {
    const EACH: u64 = 5_000;
    let dir = tempfile::tempdir().unwrap();
    let queue =
        DataFolder::open(Arc::new(OsFileSystem), dir.path()).unwrap().open_queue("app", limit(64 << 10)).unwrap();
    let consumers = ["a", "b"].map(|name| queue.consumer(name, ConsumerOptions::default()).unwrap());
    std::thread::scope(|scope| {
        for source in 0..3 {
            let (queue, appender) = (&queue, queue.appender(&source.to_string()));
            scope.spawn(move || {
                for first in (source * EACH..(source + 1) * EACH).step_by(50) {
                    while let Err(error) = append(&appender, first..first + 50) {
                        assert!(matches!(error, AppendError::Full), "{error}");
                        queue.commit().unwrap();
                        std::thread::sleep(std::time::Duration::from_millis(1));
                    }
                }
                queue.commit().unwrap();
            });
        }
        for consumer in &consumers {
            scope.spawn(|| {
                let mut got = Vec::new();
                while got.len() < 3 * EACH as usize {
                    got.extend(drain(consumer));
                    queue.clean(0).unwrap();
                }
                got.sort_by_key(|number| number / EACH);
                assert_eq!(got, all(0..3 * EACH));
            });
        }
    });
}

#[test]
fn a_frame_of_very_many_records_is_read_in_pieces_that_a_cursor_can_stop_between() {
    let rig = Rig::new(Limits::default());
    let consumer = rig.consumer("out");
    append(&rig.queue.appender("in"), 0..20_000).unwrap();
    rig.queue.commit().unwrap();
    let blocks = pending_blocks(&consumer, Stream::Records);
    assert_eq!(blocks.iter().map(Block::len).collect::<Vec<_>>(), [8192, 8192, 3616]);
    assert_eq!(numbers_in(&blocks), all(0..20_000));
    assert_eq!(blocks[2].id(5).record, 16_389);

    consumer.advance_over(Stream::Records, blocks[0].range(), 8192, DeadLetters::default()).unwrap();
    assert_eq!(drain(&consumer), all(8192..20_000));
}
