//! Torn tails, flipped bytes and missing files.

use shipq_storage::*;

use crate::rig::*;

const FILE_HEADER_BYTES: usize = 24;

/// Three segments of four frames of ten records.
fn three_segments() -> Rig {
    let rig = Rig::new(limit(8 << 10));
    rig.consumer("out");
    rig.write_blocks(0..120);
    assert_eq!(rig.segments().len(), 3);
    rig
}

fn without(lost: std::ops::Range<u64>) -> Vec<u64> {
    (0..120).filter(|number| !lost.contains(number)).collect()
}

#[test]
fn an_uncommitted_tail_is_cut_for_good_and_reported() {
    let mut rig = Rig::new(Limits::default());
    rig.write(0..10);
    let committed = rig.fs.contents(&rig.segments()[0]).unwrap();
    append(&rig.queue.appender("in"), 10..20).unwrap();
    rig.kill(|fs| edit(fs, &segments(fs)[0], |bytes| bytes.extend([0; 5000])));
    assert!(rig.queue.recovery()[0].contains("never committed"));
    rig.reboot(|fs| assert_eq!(fs.contents(&segments(fs)[0]).unwrap(), committed));
    assert_eq!((next_number(&rig.queue).unwrap(), rig.stored()), (10, (all(0..10), vec![])));
}

#[test]
pub fn a_tail_that_was_cut_is_not_taken_back_by_a_later_rebuild() {
    let mut rig = Rig::new(Limits::default());
    rig.write(0..10);
    append(&rig.queue.appender("in"), 10..20).unwrap();
    rig.fs.lose_power(Some(fs::fake::Survival::Everything));
    rig.kill(|_| {});
    // The new name reads on from 10, so those records would be queued twice.
    rig.queue.rename_source("in", "files").unwrap();
    rig.reboot(|fs| remove(fs, &["state.redb"]));
    assert_eq!(rig.stored().0, all(0..10));
}

#[test]
fn an_empty_or_zeroed_new_segment_is_removed() {
    for size in [0, 7, 4096] {
        let mut rig = three_segments();
        append(&rig.queue.appender("in"), 120..130).unwrap();
        rig.kill(|fs| edit(fs, &segments(fs)[3], |bytes| *bytes = vec![0; size]));
        rig.write(120..130);
        assert_eq!(rig.stored(), (all(0..130), vec![]));
    }
}

#[test]
fn any_flipped_byte_costs_exactly_its_frame() {
    let rig = three_segments();
    let path = rig.segments()[1].clone();
    let frame_bytes = (rig.fs.contents(&path).unwrap().len() - FILE_HEADER_BYTES) / 4;
    for offset in FILE_HEADER_BYTES..FILE_HEADER_BYTES + 4 * frame_bytes {
        edit(&rig.fs, &path, |bytes| bytes[offset] ^= 0x10);
        let frame = (offset - FILE_HEADER_BYTES) / frame_bytes;
        let first = 40 + 10 * frame as u64;
        let (kept, gaps) = rig.stored();
        assert_eq!((kept, gaps.len()), (without(first..first + 10), 1), "byte {offset}");
        let cause = GapCause::Damage { file: path.clone(), offset: (FILE_HEADER_BYTES + frame * frame_bytes) as u64 };
        assert_eq!((gaps[0].range.start.record, gaps[0].records, &gaps[0].cause), (first, 10, &cause));
        edit(&rig.fs, &path, |bytes| bytes[offset] ^= 0x10);
    }
}

#[test]
fn a_damaged_file_header_costs_nothing() {
    let mut rig = three_segments();
    rig.reboot(|fs| segments(fs).iter().for_each(|path| edit(fs, path, |bytes| bytes[9] ^= 1)));
    assert_eq!(rig.stored(), (all(0..120), vec![]));
}

#[test]
fn a_deleted_segment_is_a_gap_that_names_it() {
    for index in 0..3 {
        let mut rig = three_segments();
        let (path, first) = (rig.segments()[index].clone(), 40 * index as u64);
        rig.reboot(|fs| fs.set_contents(&path, None).unwrap());
        let (kept, gaps) = rig.stored();
        assert_eq!(kept, without(first..first + 40));
        assert!(matches!(&gaps[..], [Gap { records: 40, cause: GapCause::Damage { file, .. }, .. }] if *file == path));
        rig.write(120..130);
        assert_eq!(drain(&rig.consumer("out")).len(), 90);
    }
}

#[test]
fn a_segment_cut_below_the_committed_end_is_a_gap_not_a_tail() {
    let mut rig = three_segments();
    rig.reboot(|fs| edit(fs, &segments(fs)[2], |bytes| bytes.truncate(bytes.len() - 400)));
    let (kept, gaps) = rig.stored();
    assert_eq!((kept, gaps.iter().map(|gap| gap.records).sum::<u64>()), (all(0..100), 20));
}

#[test]
fn frames_from_another_place_or_another_queue_never_decode() {
    let rig = three_segments();
    let other_fs = fs::fake::FakeFileSystem::new(2);
    let other = Rig { queue: open(&other_fs, limit(8 << 10)).unwrap(), fs: other_fs };
    other.write_blocks(0..120);
    let paths = rig.segments();
    for stranger in [rig.fs.contents(&paths[0]), other.fs.contents(&paths[1])] {
        rig.fs.set_contents(&paths[1], stranger.as_deref()).unwrap();
        assert_eq!(rig.stored().0, without(40..80));
    }
}

#[test]
fn delivery_over_damage_leaves_a_letter_and_a_copy_that_outlasts_clean_up() {
    let rig = three_segments();
    let path = rig.segments()[0].clone();
    edit(&rig.fs, &path, |bytes| bytes[200] ^= 1);
    let (damaged, consumer) = (rig.fs.contents(&path), rig.consumer("out"));
    assert_eq!(drain(&consumer), all(10..120));
    rig.clean();
    assert_eq!((rig.fs.contents(&path), rig.fs.contents(&path.with_extension("seg.damaged"))), (None, damaged));

    let reason = &rig.queue.list_letters(&LetterFilter::default()).unwrap()[0].reason;
    assert_eq!(*reason, format!("gap: 10 records from position 0 are lost to damage in {} at byte 24", path.display()));
    assert_eq!((consumer.state().gaps, consumer.state().gap_records), (1, 10));
    assert_eq!(rig.queue.replay_letters(&LetterFilter::default()).unwrap(), 0, "a gap is not a record");
}

#[test]
fn a_gap_split_between_batches_is_counted_once() {
    let rig = three_segments();
    rig.fs.set_contents(&rig.segments()[1], None).unwrap();
    let (stats, cut) = (rig.queue.stats(), rig.queue.position_at(55).unwrap());
    let lost = |range| contents(rig.queue.read(range)).unwrap().1[0].records;
    assert_eq!((lost(Range::new(stats.start, cut)), lost(Range::new(cut, stats.end))), (15, 25));
}

#[test]
fn verify_fails_on_damage_until_a_repair_has_set_it_aside() {
    let mut rig = three_segments();
    let sound = rig.queue.verify().unwrap();
    assert_eq!((sound.is_ok(), sound.segments, sound.frames, sound.records), (true, 3, 12, 120));
    edit(&rig.fs, &rig.segments()[1], |bytes| bytes[200] ^= 1);
    let found = rig.queue.verify().unwrap();
    assert_eq!((found.is_ok(), found.records, found.gaps[0].records), (false, 110, 10));

    assert!(rig.queue.repair().unwrap().is_ok());
    rig.reboot(|_| {});
    assert_eq!(rig.queue.verify().unwrap().known_gaps, found.gaps);
    assert_eq!(rig.stored().1, found.gaps, "destinations still hear of it");
}

const MINUTE_US: i64 = 60_000_000;

fn read_all(rig: &Rig) -> Result<(Vec<u64>, Vec<Gap>)> {
    contents(rig.queue.read(rig.queue.stats().undelivered))
}

/// For a minute, as a consumer does.
fn keep_trying(rig: &Rig) {
    for _ in 0..6 {
        drop(read_all(rig));
        rig.fs.advance_clock(MINUTE_US / 6);
    }
}

#[test]
fn brief_read_errors_minutes_apart_do_not_add_up() {
    let rig = three_segments();
    for minutes in [1, 1, 11, 1, 1, 11] {
        rig.fs.spoil(&rig.segments()[0], 0..u64::MAX).unwrap();
        assert!(read_all(&rig).is_err());
        rig.fs.heal();
        rig.fs.advance_clock(minutes * MINUTE_US);
    }
}

#[test]
fn a_brief_read_error_at_the_start_is_waited_out() {
    let mut rig = three_segments();
    rig.kill(|fs| fs.spoil_until(&file("state.redb"), 0..u64::MAX, fs.now_us() + 2_000_000).unwrap());
    assert_eq!(rig.queue.recovery(), Vec::<String>::new());
}

#[test]
fn a_read_error_that_passes_costs_nothing() {
    let rig = three_segments();
    rig.fs.spoil(&rig.segments()[0], 0..u64::MAX).unwrap();
    let mut reader = rig.queue.read(rig.queue.stats().undelivered);
    assert!(matches!((reader.next(), reader.next()), (Some(Err(Error::Io { .. })), None)));
    rig.fs.heal();
    rig.fs.advance_clock(MINUTE_US);
    assert_eq!((reader.position(), rig.stored()), (Position::default(), (all(0..120), vec![])));
}

#[test]
fn a_sector_that_stays_unreadable_costs_the_frames_on_its_page() {
    let rig = Rig::new(Limits::default());
    let consumer = rig.consumer("out");
    // Frames of about 23,000 bytes.
    (0..3).for_each(|frame| rig.write(frame * 1000..frame * 1000 + 1000));
    rig.fs.spoil(&rig.segments()[0], 35_000..35_512).unwrap();
    assert!(read_all(&rig).is_err());
    keep_trying(&rig);
    assert_eq!(drain(&consumer), [all(0..1000), all(2000..3000)].concat());
    assert_eq!((consumer.state().gaps, consumer.state().gap_records), (1, 1000));
}

#[test]
fn nothing_is_given_up_while_the_whole_disk_is_away() {
    let rig = three_segments();
    for path in rig.segments().into_iter().chain([std::path::Path::new(DATA).join("FORMAT")]) {
        rig.fs.spoil(&path, 0..u64::MAX).unwrap();
    }
    keep_trying(&rig);
    assert!(read_all(&rig).is_err());
}

#[test]
fn it_starts_with_any_one_file_unreadable() {
    for name in three_segments().fs.names(std::path::Path::new(QUEUE_DIR)) {
        let mut rig = three_segments();
        append(&rig.queue.appender("in"), 120..130).unwrap();
        rig.kill(|fs| fs.spoil(&file(&name), 0..u64::MAX).unwrap());
        keep_trying(&rig);
        let lost: u64 = read_all(&rig).unwrap().1.iter().map(|gap| gap.records).sum();
        assert_eq!(lost, if name.ends_with(".seg") { 40 } else { 0 }, "{name}");
    }
}
