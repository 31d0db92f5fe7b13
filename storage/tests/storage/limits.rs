//! The size limit, `retain`, clean-up and a full disk.

use std::time::Duration;

use shipq_storage::*;

use crate::rig::*;

const SKIPPABLE: ConsumerOptions = ConsumerOptions { input: Input::Records, start: Start::Beginning, skippable: true };

/// Writes until the queue refuses, and returns the next number.
fn fill(rig: &Rig, mut next: u64, records: u64) -> u64 {
    loop {
        match append(&rig.queue.appender("in"), next..next + records) {
            Ok(_) => next += records,
            Err(AppendError::Full) => return next,
            Err(error) => panic!("{error}"),
        }
        rig.queue.commit().unwrap();
    }
}

fn segment_bytes(rig: &Rig) -> usize {
    rig.segments().iter().map(|path| rig.fs.contents(path).unwrap().len()).sum()
}

#[test]
fn a_full_queue_refuses_until_the_slowest_destination_delivers() {
    let rig = Rig::new(limit(16 << 10));
    let (fast, slow) = (rig.consumer("fast"), rig.consumer("slow"));
    let next = fill(&rig, 0, 10);
    let stats = rig.queue.stats();
    assert!(stats.full && (15 << 10..=16 << 10).contains(&stats.bytes), "{stats:?}");
    drain(&fast);
    assert_eq!(fill(&rig, next, 10), next);
    assert_eq!(drain(&slow), all(0..next));
    rig.write(next..next + 10);
    assert!(!rig.queue.stats().full);
}

#[test]
fn a_source_can_note_its_place_in_a_full_queue() {
    let rig = Rig::new(limit(16 << 10));
    fill(&rig, 0, 1);
    let update = StateUpdate { key: b"k".to_vec(), value: Some(vec![0; 300]) };
    assert!(rig.queue.appender("other").append(&[], &[update]).is_ok());
}

#[test]
fn blocks_larger_than_the_limit_pass_one_at_a_time() {
    let rig = Rig::new(limit(1 << 10));
    let consumer = rig.consumer("out");
    rig.write(0..1);
    drain(&consumer);
    for first in [1, 501, 1001] {
        assert_eq!(fill(&rig, first, 500), first + 500);
        assert_eq!(drain(&consumer), all(first..first + 500));
    }
}

#[test]
fn a_drained_queue_gives_its_space_back() {
    let mut rig = Rig::new(Limits::default());
    let consumer = rig.consumer("out");
    rig.write(0..20_000);
    assert_eq!(rig.clean(), 0);
    drain(&consumer);
    assert!(rig.clean() > 400_000);
    assert_eq!((segment_bytes(&rig), rig.queue.stats().bytes), (0, 0));
    // The power cut brings the deleted file back.
    rig.reboot(|fs| assert_eq!(segments(fs).len(), 1));
    assert_eq!((segment_bytes(&rig), rig.queue.recovery()), (0, vec![]));
    rig.write(20_000..20_001);
    assert_eq!(drain(&rig.consumer("out")), [20_000]);
}

#[test]
fn nothing_is_deleted_from_a_queue_with_no_destination() {
    let rig = Rig::new(limit(8 << 10));
    let next = fill(&rig, 0, 10);
    assert_eq!((rig.clean(), rig.stored().0), (0, all(0..next)));
}

#[test]
fn delivered_records_are_retained_for_their_time() {
    let rig = Rig::new(Limits { retain: Duration::from_secs(60), ..limit(64 << 10) });
    let consumer = rig.consumer("out");
    rig.write_blocks(0..500);
    drain(&consumer);
    rig.fs.advance_clock(59_000_000);
    assert_eq!(rig.clean(), 0);
    consumer.rewind(rig.queue.stats().start).unwrap();
    rig.fs.advance_clock(2_000_000);
    assert_eq!((rig.clean(), drain(&consumer)), (0, all(0..500)));
    rig.clean();
    assert_eq!(segment_bytes(&rig), 0);
    assert!(consumer.rewind(Position::default()).unwrap_err().to_string().contains("no longer stored"));
}

#[test]
fn retained_records_make_way_for_new_ones_oldest_first() {
    let rig = Rig::new(Limits { retain: Duration::from_secs(3600), ..limit(16 << 10) });
    let consumer = rig.consumer("out");
    for first in (0..1500).step_by(10) {
        rig.write(first..first + 10);
        drain(&consumer);
    }
    let stats = rig.queue.stats();
    assert!((13 << 10..=16 << 10).contains(&stats.bytes), "{stats:?}");
    assert_eq!(rig.stored().0, all(stats.start.record..1500));
}

#[test]
fn a_failing_skippable_destination_gets_an_exact_gap_and_holds_up_no_one() {
    let rig = Rig::new(limit(16 << 10));
    let (healthy, down) = (rig.consumer("healthy"), rig.queue.consumer("down", SKIPPABLE).unwrap());
    down.set_last_error(Some("refused".into())).unwrap();
    for first in (0..1500).step_by(10) {
        rig.write(first..first + 10);
        drain(&healthy);
        rig.clean();
    }
    let (kept, gaps) = contents(down.read(Stream::Records, down.pending(Stream::Records).range)).unwrap();
    assert!(kept.len() > 400, "only as much is skipped as makes room");
    assert_eq!((gaps.len(), &gaps[0].cause, kept), (1, &GapCause::Evicted, all(gaps[0].records..1500)));
    drain(&down);
    assert_eq!((down.state().gaps, down.state().gap_records), (1, gaps[0].records));
}

#[test]
fn a_healthy_skippable_destination_has_a_moment_to_make_room() {
    let rig = Rig::new(limit(16 << 10));
    rig.queue.consumer("slow", SKIPPABLE).unwrap();
    let next = fill(&rig, 0, 10);
    assert_eq!(rig.queue.stats().start.record, 0);
    rig.fs.advance_clock(1_000_000);
    rig.write(next..next + 10);
    assert!(rig.queue.stats().start.record > 0);
}

#[test]
fn on_a_full_disk_sources_pause_delivery_goes_on_and_all_resumes() {
    let rig = Rig::new(Limits::default());
    let consumer = rig.consumer("out");
    rig.write(0..1);
    rig.fs.set_capacity(Some(rig.fs.used_bytes() + (10 << 20)));
    let big = vec![b'0'; 1 << 20];
    let spans = [Span { start: 0, len: big.len() as u32 }];
    let block = NewBlock { origin: &origin(), received_us: 0, data: &big, spans: &spans };
    while rig.queue.appender("in").append(&[block], &[]).is_ok() {}
    rig.queue.commit().unwrap();
    rig.fs.set_capacity(Some(rig.fs.used_bytes()));
    assert!(matches!(append(&rig.queue.appender("in"), 1..2), Err(AppendError::Full)));

    let full_bytes = rig.fs.used_bytes();
    consumer.release_reserve();
    assert!(full_bytes - rig.fs.used_bytes() > 7 << 20, "there is room to stage");
    assert!(matches!(append(&rig.queue.appender("in"), 1..2), Err(AppendError::Full)), "and sources can't take it");
    consumer.advance_over(Stream::Records, rig.queue.stats().undelivered, 10, DeadLetters::new()).unwrap();
    rig.write(1..2);
    assert_eq!(drain(&consumer), [1]);
}

#[test]
fn a_transaction_that_meets_a_full_disk_spends_the_reserve() {
    let rig = Rig::new(Limits::default());
    let consumer = rig.consumer("out");
    rig.write(0..1);
    rig.fs.set_capacity(Some(rig.fs.used_bytes()));
    let large = Intent { plan: vec![1; 1 << 20], ..intent(Stream::Records, consumer.pending(Stream::Records).range) };
    consumer.begin(large, DeadLetters::new()).unwrap();
    consumer.finish(1, DeadLetters::new()).unwrap();
    assert_eq!(consumer.state().delivered, 1);
}
