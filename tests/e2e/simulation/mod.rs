//! Sources, the queue, the real delivery loop and an operator, over a file system and servers that fail at random.
//!
//! A run depends on its seed alone. `SHIPQ_SIM_SEED=N` replays one and prints what it did; `SHIPQ_SIM_CRASHES` and
//! `SHIPQ_SIM_FIRST_SEED` set the length and the start of the long run.

mod daemon;
mod destinations;
mod drain;
mod operator;
mod oracle;
mod scenario;
mod world;

use std::collections::BTreeSet;

use shipq_storage::fs::fake::{Sabotage, SyncSite};
use world::{Summary, World};

fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|value| value.parse().unwrap())
}

fn run(seed: u64) -> Result<Summary, String> {
    let outcome = std::panic::catch_unwind(|| World::new(seed, setting("SHIPQ_SIM_SEED").is_some()).run());
    outcome.unwrap_or_else(|_| Err(anyhow::anyhow!("it panicked"))).map_err(|error| format!("seed {seed}: {error:#}"))
}

/// Runs seeds until there have been this many crashes, or a screenful of violations.
fn run_for(crashes: u64) -> Summary {
    let (mut total, mut violations) = (Summary::default(), Vec::new());
    let mut seed = setting("SHIPQ_SIM_FIRST_SEED").unwrap_or(0);
    while total.count("power cut") + total.count("kill") < crashes && violations.len() < 10 {
        match run(seed) {
            Ok(summary) => total.add(summary),
            Err(violation) => violations.push(violation),
        }
        seed += 1;
    }
    println!("up to seed {seed}: {:?}", total.counts);
    let replay = "SHIPQ_SIM_SEED=N cargo test --test e2e simulation::quick -- --nocapture";
    assert!(violations.is_empty(), "{}\nto replay one: {replay}", violations.join("\n"));
    total
}

#[test]
fn quick_run_finds_no_violation_and_meets_every_kind_of_trouble() {
    if let Some(seed) = setting("SHIPQ_SIM_SEED") {
        return drop(run(seed).unwrap());
    }
    let total = run_for(2000);
    let kinds = "power cut, kill, crash in recovery, io fault, disk full, queue full, source reset, reload, database lost, \
                 database stale, rewind, replayed, purged, shipped letter, gap, gave up, letters full, landed unsaid, \
                 landed late, restaged";
    for kind in kinds.split(", ") {
        assert!(total.count(kind) > 0, "no run had a {kind}");
    }
}

#[test]
fn a_seed_repeats_exactly() {
    for seed in 0..3 {
        assert_eq!(run(seed).unwrap(), run(seed).unwrap());
    }
}

fn assert_caught(site: SyncSite, how: Sabotage) {
    let violation = |seed| World::new(seed, false).sabotaged(site, how).run().err().map(|error| (seed, error));
    let (seed, error) = (0..3000).find_map(violation).unwrap_or_else(|| panic!("{how:?} at {site:?} goes unnoticed"));
    println!("{how:?} at {site:?}: seed {seed}: {:.200}", format!("{error:#}"));
    // The sabotage is to blame only if the seed passes without it.
    run(seed).unwrap();
}

#[test]
fn skipping_or_reordering_a_sync_of_the_commit_is_caught() {
    let mut sites: BTreeSet<_> = (0..8).flat_map(|seed| run(seed).unwrap().sync_sites).collect();
    sites.retain(|site| site.file.ends_with("queue/append.rs") || site.file.ends_with("state/store.rs"));
    assert_eq!(sites.len(), 3, "segments, their directory and redb: {sites:?}");
    for site in sites {
        assert_caught(site, Sabotage::Skip);
        assert_caught(site, Sabotage::Delay);
    }
}

mod slow {
    use super::*;

    #[test]
    #[ignore = "slow"]
    fn a_hundred_thousand_crashes() {
        run_for(setting("SHIPQ_SIM_CRASHES").unwrap_or(100_000));
    }
}
