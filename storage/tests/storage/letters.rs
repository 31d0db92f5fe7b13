//! Dead letters: storing, listing, replaying, shipping and purging them.

use shipq_storage::*;

use crate::rig::*;

const LETTER_READER: ConsumerOptions =
    ConsumerOptions { input: Input::DeadLetters, start: Start::Beginning, skippable: false };

fn by_parity(number: u64) -> Option<&'static str> {
    Some(if number.is_multiple_of(2) { "even" } else { "odd" })
}

fn everything() -> LetterFilter {
    LetterFilter::default()
}

fn reason(text: &str) -> LetterFilter {
    LetterFilter { reason: Some(text.into()), ..everything() }
}

fn counts(rig: &Rig) -> Vec<(String, u64)> {
    let rows = rig.queue.list_letters(&everything()).unwrap().into_iter();
    rows.map(|row| (format!("{} {}", row.destination, row.reason), row.count)).collect()
}

/// Refuses batches of ten until the limit is met, and returns how many records went in.
fn refuse_until_full(rig: &Rig, consumer: &Consumer) -> u64 {
    loop {
        let next = consumer.state().cursor.record;
        if consumer.pending(Stream::Records).range.is_empty() {
            rig.write(next..next + 10);
        }
        match deliver(consumer, Stream::Records, |_| Some("bad")) {
            Err(Error::DeadLettersFull { .. }) => return next,
            other => drop(other.unwrap()),
        }
    }
}

#[test]
fn a_letter_keeps_its_record_origin_id_reason_and_time() {
    let mut rig = Rig::new(Limits::default());
    let consumer = rig.consumer("out");
    rig.write(0..3);
    let block = pending_blocks(&consumer, Stream::Records).remove(0);
    let mut letters = DeadLetters::new();
    letters.push(&block, 1, Some(4), "too long");
    rig.fs.advance_clock(5);
    consumer.advance_over(Stream::Records, block.range(), 2, letters).unwrap();
    rig.reboot(|_| {});

    let id = RecordId { part: Some(4), ..block.id(1) };
    let letter = Letter { id, destination: "out".into(), reason: "too long".into(), time_us: RECEIVED_US + 5 };
    let out = exported(&rig.queue).unwrap().remove(0);
    assert_eq!((out.raw(0), &out.origin, out.received_us), (block.raw(1), &block.origin, block.received_us));
    assert_eq!(out.letter(0), Some(&letter));
    rig.queue.replay_letters(&everything()).unwrap();
    assert_eq!(pending_blocks(&rig.consumer("out"), Stream::Replay)[0].id(0), id);
}

#[test]
fn the_letters_of_an_intent_count_only_if_it_finishes() {
    let rig = Rig::new(Limits::default());
    let consumer = rig.consumer("out");
    rig.write(0..4);
    let range = consumer.pending(Stream::Records).range;
    let letters = |wanted| sort(&consumer, Stream::Records, range, |n| (n == wanted).then_some("bad")).unwrap().1;
    consumer.begin(intent(Stream::Records, range), letters(0)).unwrap();
    assert_eq!(counts(&rig), []);
    consumer.discard().unwrap();
    assert_eq!(rig.queue.stats().dead_letter_bytes, 0);
    consumer.begin(intent(Stream::Records, range), letters(1)).unwrap();
    consumer.finish(2, letters(2)).unwrap();
    assert_eq!((numbers_in(&exported(&rig.queue).unwrap()), consumer.state().dead_letters), (vec![1, 2], 2));
}

#[test]
fn a_replay_goes_to_the_destination_that_refused_and_a_second_failure_is_one_letter() {
    let rig = Rig::new(Limits::default());
    let (picky, other) = (rig.consumer("picky"), rig.consumer("other"));
    rig.write(0..6);
    deliver(&picky, Stream::Records, by_parity).unwrap();
    drain(&other);
    assert_eq!(rig.queue.replay_letters(&everything()).unwrap(), 6);
    assert_eq!((counts(&rig), other.pending(Stream::Replay)), (vec![], Backlog::default()));

    assert_eq!(deliver(&picky, Stream::Replay, |n| (n == 5).then_some("still")).unwrap(), all(0..5));
    assert_eq!(counts(&rig), [("picky still".into(), 1)]);
    assert!(picky.pending(Stream::Replay).range.is_empty());
    assert_eq!((rig.queue.purge_letters(&everything()).unwrap(), rig.queue.stats().dead_letter_bytes), (1, 0));
}

#[test]
fn filters_split_a_group_without_moving_a_reader_that_is_half_way_through_it() {
    let rig = Rig::new(Limits::default());
    let (out, table) = (rig.consumer("out"), rig.queue.consumer("table", LETTER_READER).unwrap());
    rig.write(0..9);
    deliver(&out, Stream::Records, by_parity).unwrap();
    assert_eq!(counts(&rig), [("out even".into(), 5), ("out odd".into(), 4)]);
    let half = Range::new(Position::default(), pending_blocks(&table, Stream::DeadLetters)[0].position(4));
    table.advance_over(Stream::DeadLetters, half, 4, DeadLetters::new()).unwrap();

    assert_eq!(rig.queue.replay_letters(&reason("even")).unwrap(), 5);
    assert_eq!(numbers_in(&pending_blocks(&out, Stream::Replay)), [0, 2, 4, 6, 8]);
    assert_eq!(numbers_in(&pending_blocks(&table, Stream::DeadLetters)), [5, 7]);
    let elsewhere = LetterFilter { destination: Some("table".into()), ..everything() };
    assert_eq!(rig.queue.purge_letters(&elsewhere).unwrap(), 0);
    assert_eq!(rig.queue.replay_letters(&everything()).unwrap(), 4);
    assert_eq!(out.pending(Stream::Replay).range.records(), 9);
    assert!(table.pending(Stream::DeadLetters).range.is_empty());
}

#[test]
fn at_the_limit_the_destination_holds_and_a_purge_frees_it_at_once() {
    let rig = Rig::new(Limits { dead_letter_bytes: 2000, ..Limits::default() });
    let consumer = rig.consumer("out");
    let held_at = refuse_until_full(&rig, &consumer);
    assert!(held_at > 10 && rig.queue.stats().dead_letter_bytes <= 2000);
    assert_eq!((consumer.state().cursor.record, consumer.state().intent), (held_at, None));

    rig.queue.replay_letters(&everything()).unwrap();
    deliver(&consumer, Stream::Replay, |_| Some("again")).expect("a replay that fails is not held up by itself");
    assert_eq!(rig.queue.purge_letters(&everything()).unwrap(), held_at);
    deliver(&consumer, Stream::Records, |_| Some("bad")).unwrap();
}

#[test]
fn letters_waiting_for_a_replay_cannot_block_the_batch_that_is_ahead_of_them() {
    let rig = Rig::new(Limits { dead_letter_bytes: 2000, ..Limits::default() });
    let consumer = rig.consumer("out");
    refuse_until_full(&rig, &consumer);
    let range = consumer.pending(Stream::Records).range;
    let letters = sort(&consumer, Stream::Records, range, |_| Some("bad")).unwrap().1;
    consumer.begin(intent(Stream::Records, range), DeadLetters::new()).unwrap();
    assert!(matches!(consumer.finish(0, letters.clone()), Err(Error::DeadLettersFull { .. })));
    rig.queue.replay_letters(&everything()).unwrap();
    consumer.finish(0, letters).unwrap();
}

#[test]
fn one_batch_of_letters_larger_than_the_limit_still_goes_in() {
    let rig = Rig::new(Limits { dead_letter_bytes: 10, ..Limits::default() });
    assert_eq!(refuse_until_full(&rig, &rig.consumer("out")), 10);
}

#[test]
fn shipped_letters_make_room_and_unshipped_ones_do_not() {
    let rig = Rig::new(Limits { dead_letter_bytes: 2000, ..Limits::default() });
    let (out, table) = (rig.consumer("out"), rig.queue.consumer("table", LETTER_READER).unwrap());
    let first = refuse_until_full(&rig, &out);
    assert_eq!(deliver(&table, Stream::DeadLetters, |_| None).unwrap(), all(0..first));
    assert_eq!(out.state().dead_letters, first, "they stay for as long as there is room");
    let second = refuse_until_full(&rig, &out);
    assert!(second > first);
    assert_eq!(deliver(&table, Stream::DeadLetters, |_| None).unwrap(), all(first..second));
}

#[test]
fn letters_that_their_reader_refuses_do_not_come_round_again() {
    let rig = Rig::new(Limits::default());
    let tables = ["t1", "t2"].map(|name| rig.queue.consumer(name, LETTER_READER).unwrap());
    rig.write(0..1);
    ["a", "b"].iter().for_each(|name| drop(deliver(&rig.consumer(name), Stream::Records, |_| Some("bad")).unwrap()));
    let shipped = pending_blocks(&tables[0], Stream::DeadLetters);
    assert_ne!(shipped[0].id(0), shipped[1].id(0), "one record, two letters, two ids");
    for table in &tables {
        deliver(table, Stream::DeadLetters, |_| Some("no column")).unwrap();
    }
    assert!(tables.iter().all(|table| table.pending(Stream::DeadLetters).range.is_empty()));
    assert_eq!(rig.queue.stats().dead_letters, 6);
    assert!(matches!(tables[0].rewind(Position::default()), Err(Error::Invalid(_))), "nor can a rewind bring them");

    rig.queue.replay_letters(&LetterFilter { destination: Some("t1".into()), ..everything() }).unwrap();
    let again = pending_blocks(&tables[0], Stream::Replay);
    assert_eq!((again[0].id(0), again[0].letter(0)), (shipped[0].id(0), shipped[0].letter(0)));
}

#[test]
fn many_letters_are_compressed_and_replay_in_batches_of_any_size() {
    const COUNT: u64 = 60_000;
    let rig = Rig::new(Limits::default());
    let consumer = rig.consumer("out");
    rig.write(0..COUNT);
    let (range, mut letters) = (consumer.pending(Stream::Records).range, DeadLetters::new());
    for (from, to) in
        [(0, 10), (10, 20), (20, COUNT)].map(|(a, b)| (rig.queue.position_at(a), rig.queue.position_at(b)))
    {
        letters.append(sort(&consumer, Stream::Records, Range::new(from.unwrap(), to.unwrap()), by_parity).unwrap().1);
    }
    assert_eq!(letters.len() as u64, COUNT);
    consumer.advance_over(Stream::Records, range, 0, letters).unwrap();
    assert!(rig.queue.stats().dead_letter_bytes < COUNT * 20);

    rig.queue.replay_letters(&everything()).unwrap();
    let mut replayed = Vec::new();
    for max_bytes in [1, 1000, 400_000, u64::MAX] {
        let start = consumer.state().replay_cursor;
        let range = Range::new(start, consumer.plan(Stream::Replay, start, max_bytes).unwrap());
        assert!((1..=(max_bytes / 20).max(1)).contains(&range.records()));
        replayed.extend(contents(consumer.read(Stream::Replay, range)).unwrap().0);
        consumer.advance_over(Stream::Replay, range, range.records(), DeadLetters::new()).unwrap();
    }
    assert_eq!((replayed, rig.queue.stats().dead_letter_bytes), (all(0..COUNT), 0));
}

#[test]
fn siblings_store_their_record_once_and_outlast_each_other() {
    let rig = Rig::new(Limits::default());
    let consumer = rig.consumer("out");
    rig.write(0..2);
    let block = pending_blocks(&consumer, Stream::Records).remove(0);
    let mut letters = DeadLetters::new();
    for (index, part) in [(0, 0), (0, 1), (0, 2), (1, 1), (1, 2)] {
        letters.push(&block, index, Some(part), by_parity(part.into()).unwrap());
    }
    consumer.advance_over(Stream::Records, block.range(), 0, letters).unwrap();
    let stored: u64 = rig.queue.list_letters(&everything()).unwrap().iter().map(|row| row.bytes).sum();
    assert_eq!(stored as usize, block.raw(0).len() + block.raw(1).len());
    assert_eq!(numbers_in(&exported(&rig.queue).unwrap()), [0, 0, 0, 1, 1]);

    rig.queue.replay_letters(&reason("odd")).unwrap();
    assert_eq!(numbers_in(&pending_blocks(&consumer, Stream::Replay)), [0, 1]);
    assert_eq!(numbers_in(&exported(&rig.queue).unwrap()), [0, 0, 1]);
}

#[test]
fn waiting_to_ship_letters_reads_them_once() {
    let rig = Rig::new(Limits { dead_letter_bytes: 8000, ..Limits::default() });
    let (refusing, options) =
        (rig.consumer("out"), ConsumerOptions { input: Input::DeadLetters, start: Start::Beginning, skippable: false });
    let shipping = rig.queue.consumer("failed", options).unwrap();
    rig.write(0..300);
    deliver(&refusing, Stream::Records, |_| Some("no")).unwrap();
    let cost = || {
        let before = rig.fs.steps();
        assert!(shipping.pending(Stream::DeadLetters).oldest_received_us.is_some());
        rig.fs.steps() - before
    };
    assert_eq!((cost() > 0, cost()), (true, 0));
}
