//! One scripted life of a queue, with a fault at each of its I/O steps in turn.

use std::collections::BTreeMap;
use std::sync::Arc;

use shipq_storage::fs::fake::{FakeFileSystem, Fault, Survival};
use shipq_storage::*;

use crate::rig::*;

const RECORDS: u64 = 60;
/// Small enough that segments are cleaned up, and that letters go to a file.
const LIMITS: Limits = Limits { max_bytes: 2 << 10, retain: std::time::Duration::ZERO, dead_letter_bytes: 3000 };

/// What lies outside the machine, and so outlasts its crashes.
#[derive(Default)]
struct World {
    /// The machine, which sends nothing once it has crashed.
    fs: Option<FakeFileSystem>,
    /// The source was told that all before this number is safe.
    acknowledged: u64,
    /// The published batches, by intent.
    published: BTreeMap<u128, Vec<u64>>,
    intents_made: u128,
    lost_database: bool,
}

/// Runs until every record is published, some of them by way of the dead letters. Any failure ends it.
fn run(queue: &Arc<Queue>, world: &mut World) -> Result<(), Box<dyn std::error::Error>> {
    let consumer = queue.consumer("out", ConsumerOptions::default())?;
    let (appender, mut next) = (queue.appender("in"), next_number(queue)?);
    assert!(next >= world.acknowledged, "acknowledged records were lost");
    assert_eq!(next, queue.stats().end.record, "the source's position and the log disagree");
    loop {
        for _ in 0..2.min((RECORDS - next) / 5) {
            append(&appender, next..next + 5)?;
            next += 5;
        }
        queue.commit()?;
        world.acknowledged = next;
        ship(&consumer, Stream::Records, world)?;
        queue.clean(0)?;
        if next == RECORDS {
            queue.replay_letters(&LetterFilter::default())?;
            return Ok(ship(&consumer, Stream::Replay, world)?);
        }
    }
}

fn ship(consumer: &Consumer, stream: Stream, world: &mut World) -> Result<()> {
    loop {
        if let Some(open) = consumer.settle()?.intent {
            if world.fs.as_ref().is_some_and(FakeFileSystem::has_crashed) {
                return Err(Error::Invalid("the process is dead".into()));
            }
            world.published.insert(open.id, open.plan.iter().map(|&number| u64::from(number)).collect());
            consumer.finish(open.plan.len() as u64, DeadLetters::new())?;
        }
        let range = consumer.pending(stream).range;
        if range.is_empty() {
            return Ok(());
        }
        let (kept, letters) =
            sort(consumer, stream, range, |n| (stream == Stream::Records && n % 25 == 3).then_some("bad"))?;
        world.intents_made += 1;
        let plan = kept.iter().map(|&number| number as u8).collect();
        consumer.begin(Intent { id: world.intents_made, plan, ..intent(stream, range) }, letters)?;
    }
}

fn life(fs: &FakeFileSystem, world: &mut World) -> Option<Arc<Queue>> {
    let queue = open(fs, LIMITS).ok()?;
    drop(run(&queue, world));
    Some(queue)
}

fn finish_and_check(queue: &Arc<Queue>, world: &mut World, case: &str) {
    run(queue, world).unwrap_or_else(|error| panic!("{case}: {error}"));
    let mut got: Vec<_> = world.published.values().flatten().copied().collect();
    got.sort_unstable();
    assert_eq!(got, all(0..RECORDS), "{case}");
    let (state, stats) = (queue.stored_consumer("out").unwrap().state(), queue.stats());
    assert_eq!((state.delivered, state.gaps, stats.dead_letter_bytes), (RECORDS, 0, 0), "{case}");
    let is_expected = |note: &String| note.contains("never committed") || world.lost_database;
    assert!(queue.recovery().iter().all(is_expected), "{case}: {:?}", queue.recovery());
}

/// Calls `then` after a life that met `fault`, once for each step at which it can.
fn at_every_step(fault: Fault, then: impl Fn(&FakeFileSystem, Option<Arc<Queue>>, &mut World)) {
    let healthy = FakeFileSystem::new(0);
    let _queue = life(&healthy, &mut World::default());
    assert!(healthy.steps() > 200);
    for step in 0..healthy.steps() {
        let fs = FakeFileSystem::new(step);
        let mut world = World { fs: Some(fs.clone()), ..World::default() };
        fs.plan(step, fault);
        let queue = life(&fs, &mut world);
        then(&fs, queue, &mut world);
        let case = format!("{fault:?} at step {step}");
        let queue = open(&fs, LIMITS).unwrap_or_else(|error| panic!("{case}: {error}"));
        finish_and_check(&queue, &mut world, &case);
    }
}

#[test]
fn a_power_cut_at_any_step_that_drops_every_unsynced_write() {
    at_every_step(Fault::Crash, |fs, _queue, _| fs.lose_power(Some(Survival::Nothing)));
}

#[test]
fn a_power_cut_at_any_step_that_tears_sectors_and_another_during_recovery() {
    at_every_step(Fault::Crash, |fs, _queue, world| {
        fs.lose_power(Some(Survival::Some));
        fs.plan(fs.random() % 60, Fault::Crash);
        let _queue = life(fs, world);
        fs.lose_power(None);
    });
}

#[test]
fn a_kill_at_any_step_and_a_power_cut_soon_after() {
    at_every_step(Fault::Crash, |fs, _queue, world| {
        fs.restart();
        fs.plan(40 + fs.random() % 60, Fault::Crash);
        let _queue = life(fs, world);
        fs.lose_power(Some(Survival::Nothing));
    });
}

#[test]
fn a_kill_at_any_step_and_a_lost_database_double_nothing() {
    at_every_step(Fault::Crash, |fs, _queue, world| {
        fs.restart();
        world.lost_database = fs.set_contents(&file("state.redb"), None).is_ok();
    });
}

#[test]
fn an_error_at_any_step_is_survived_without_a_restart() {
    for fault in [Fault::Io, Fault::NoSpace] {
        at_every_step(fault, |fs, queue, world| {
            fs.heal();
            queue.iter().for_each(|queue| finish_and_check(queue, world, &format!("going on after {fault:?}")));
            fs.lose_power(Some(Survival::Nothing));
        });
    }
}

#[test]
fn a_failed_sync_resets_the_sources_that_had_appends_at_stake() {
    let rig = Rig::new(Limits::default());
    let (safe, exposed) = (rig.queue.appender("other"), rig.queue.appender("in"));
    let committed = append(&safe, 0..5).unwrap();
    rig.queue.commit().unwrap();
    let lost = append(&exposed, 5..10).unwrap();
    rig.fs.plan(0, Fault::Io);
    assert!(rig.queue.commit().is_err());
    assert_eq!((rig.queue.is_committed(committed), rig.queue.is_committed(lost)), (Ok(true), Err(Reset)));

    append(&safe, 5..20).unwrap();
    rig.queue.commit().unwrap();
    assert_eq!(rig.queue.is_committed(lost), Err(Reset), "though the log has grown past it");
    assert!(matches!(append(&exposed, 10..15), Err(AppendError::Reset)));
    assert_eq!((next_number(&rig.queue).unwrap(), rig.stored()), (0, (all(0..20), vec![])));
}
