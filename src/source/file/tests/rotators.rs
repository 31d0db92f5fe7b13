//! The property: whatever a writer and a rotator do, and however the daemon is held back or killed, every line that
//! is in a file ships once.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::world::{Action, World};
use super::*;
use crate::source::file::content::tests::gzip;

const LIVE: &str = "app.log";
const BANNER_LINE: &str = "# the same in every file";

#[derive(Debug, Clone, Copy)]
struct Plan {
    copy_truncate: bool,
    /// Generations from this one on are compressed.
    compress_from: Option<usize>,
    dated: bool,
    banner_lines: usize,
    generations: usize,
}

impl Plan {
    fn draw(random: &mut fastrand::Rng) -> Self {
        Self {
            copy_truncate: random.bool(),
            compress_from: random.choice([None, Some(1), Some(2)]).unwrap(),
            dated: random.bool(),
            banner_lines: random.choice([0, 0, 1, 90]).unwrap(),
            generations: random.usize(1..6),
        }
    }

    /// The name of the generation that is `age` rotations old after rotation number `round`.
    fn name(self, round: usize, age: usize) -> String {
        if self.dated { format!("{LIVE}-2027010{}", round + 1 - age) } else { format!("{LIVE}.{age}") }
    }
}

/// Writes out what a writer and logrotate do, one system call at a time.
struct Script {
    plan: Plan,
    random: fastrand::Rng,
    actions: Vec<Action>,
    writer: Arc<Mutex<u64>>,
    /// For each line, whether it ends up in a file.
    kept: Vec<bool>,
}

impl Script {
    fn add(&mut self, action: impl FnOnce(&mut World) + Send + 'static) {
        self.actions.push(Box::new(action));
    }

    fn write(&mut self, text: String) {
        let writer = self.writer.clone();
        self.add(move |world| world.write(*writer.lock(), text.as_bytes()));
    }

    fn write_lines(&mut self, kept: bool) {
        for _ in 0..self.random.usize(0..3) {
            let (first, count) = (self.kept.len(), self.random.choice([1, 3, 40, 400]).unwrap());
            self.kept.resize(first + count, kept);
            let mut text = text(first..first + count);
            let rest = text.split_off(self.random.usize(..text.len()));
            // A line that a truncation cuts in two is past saving.
            if kept {
                self.write(text);
                self.write(rest);
            } else {
                self.write(text + &rest);
            }
        }
    }

    fn begin_file(&mut self) {
        self.write(format!("{BANNER_LINE}\n").repeat(self.plan.banner_lines));
        self.write_lines(true);
    }

    fn rotate(&mut self, round: usize) {
        let plan = self.plan;
        for age in (1..round).rev().filter(|_| !plan.dated) {
            for suffix in ["", ".gz"] {
                self.add(move |world| {
                    world.rename(&format!("{LIVE}.{age}{suffix}"), &format!("{LIVE}.{}{suffix}", age + 1))
                });
            }
        }
        if plan.compress_from == Some(2) && round > 1 {
            self.compress(plan.name(round, 2));
        }
        let newest = plan.name(round, 1);
        if plan.copy_truncate {
            self.copy(LIVE.into(), newest.clone(), <[u8]>::to_vec);
            // A copy that lacks our last lines is known by its first bytes, which here may be all banner.
            if plan.banner_lines < 90 {
                self.write_lines(false);
            }
            self.add(|world| world.truncate(LIVE));
        } else {
            let (to, writer) = (newest.clone(), self.writer.clone());
            self.add(move |world| world.rename(LIVE, &to));
            self.add(|world| _ = world.create(LIVE));
            self.write_lines(true);
            self.add(move |world| {
                let old = std::mem::replace(&mut *writer.lock(), world.open_writer(LIVE));
                world.close_writer(old);
            });
        }
        self.begin_file();
        if plan.compress_from == Some(1) {
            self.compress(newest);
        }
    }

    fn copy(&mut self, from: String, to: String, encode: fn(&[u8]) -> Vec<u8>) {
        let output = Arc::new(Mutex::new(0));
        let opened = output.clone();
        self.add(move |world| *opened.lock() = world.open_writer(&to));
        for fraction in [self.random.f64() * self.random.f64(), 1.0] {
            let (from, output) = (from.clone(), output.clone());
            self.add(move |world| {
                let (all, inode) = (encode(&world.data(&from)), *output.lock());
                let written = world.nodes[&inode].data.len();
                world.write(inode, &all[written..(all.len() as f64 * fraction) as usize]);
            });
        }
        self.add(move |world| world.close_writer(*output.lock()));
    }

    fn compress(&mut self, name: String) {
        self.copy(name.clone(), format!("{name}.gz"), gzip);
        let plain = name.clone();
        self.add(move |world| {
            let modified = world.nodes[&world.names[&plain]].modified;
            world.change(world.names[&format!("{plain}.gz")], |node| node.modified = modified);
        });
        self.add(move |world| world.remove(&name));
    }
}

fn run(seed: u64) {
    let mut random = fastrand::Rng::with_seed(seed);
    let plan = Plan::draw(&mut random);
    let (glob, max_open) = (random.choice([LIVE, "app.log*"]).unwrap(), random.choice([1, 1024]).unwrap());
    let mut rig = Rig::new(&format!("paths: ['{glob}'], max_open_files: {max_open}, partial_line_timeout: 1h"));
    rig.chunk_bytes = random.choice([300, 4096, 1 << 20]).unwrap();
    // With no birth times, nothing tells a file of just the banner from another that gets its inode.
    rig.world().hides_births = random.u8(..4) == 0 && plan.banner_lines == 0;

    let writer = Arc::new(Mutex::new(rig.world().open_writer(LIVE)));
    let mut script = Script { plan, random: random.fork(), actions: Vec::new(), writer, kept: Vec::new() };
    script.begin_file();
    (1..=plan.generations).for_each(|round| script.rotate(round));
    rig.step();
    rig.world().script = script.actions.into();
    let interference = random.choice([0.0, 0.02, 0.2]).unwrap();
    rig.world().interference = Some((random.fork(), interference));

    let mut committed = (rig.state.clone(), 0);
    while !rig.world().script.is_empty() {
        match random.u8(..20) {
            0 => {
                rig.kill();
                rig.state = committed.0.clone();
                rig.records.truncate(committed.1);
                (0..random.usize(..40)).for_each(|_| rig.world().act());
            }
            1 => rig.queue_is_full = !rig.queue_is_full,
            2 => rig.world().time += random.i64(..=3 * SECOND).rem_euclid(3 * SECOND),
            3..6 => committed = (rig.state.clone(), rig.records.len()),
            6..9 => rig.read(),
            9..14 => rig.step(),
            _ => rig.world().act(),
        }
    }
    rig.queue_is_full = false;
    rig.run_for(20 * SECOND);

    let mut counts = BTreeMap::new();
    rig.take()
        .into_iter()
        .filter(|record| record != BANNER_LINE)
        .for_each(|record| *counts.entry(record).or_insert(0) += 1);
    let case = format!("seed {seed}: {plan:?}, glob {glob}, max_open {max_open}, interference {interference}");
    for (line, kept) in lines(0..script.kept.len()).into_iter().zip(script.kept) {
        let count = counts.remove(&line).unwrap_or(0);
        assert!(count == 1 || (count == 0 && !kept), "{line:?} shipped {count} times; {case}");
    }
    // Of a line that a truncation took, the part that had been read ships.
    counts.retain(|fragment, _| {
        !plan.copy_truncate || !(fragment.starts_with("line ") || "line ".starts_with(fragment.as_str()))
    });
    assert_eq!(counts, BTreeMap::new(), "{case}");
}

#[test]
fn every_line_ships_once_through_any_rotation() {
    // In the last two, a generation is compressed in the middle of a scan while another holds only its banner.
    (0..150).chain([4047, 21_011]).for_each(run);
}

mod slow {
    #[test]
    #[ignore = "slow"]
    fn every_line_ships_once_for_many_more_seeds() {
        (150..12_000).for_each(super::run);
    }
}
