//! What one run is made of. Each seed switches whole kinds of trouble on or off, which finds more than a little of
//! everything would.

use std::time::Duration;

use fastrand::Rng;
use shipq_storage::Limits;

/// Simulated time moves in steps so long that the real time a call takes can change no decision.
pub const TICK: Duration = Duration::from_secs(3600);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Name {
    /// Stages a file, then publishes it whole.
    Table,
    /// Sends record by record to a server that drops ids it has seen.
    Stream,
    /// A table with `when_queue_full: skip`.
    Skipper,
    /// A table with `input: dead_letters`.
    Failed,
}

impl Name {
    pub const ALL: [Self; 4] = [Self::Table, Self::Stream, Self::Skipper, Self::Failed];

    pub fn text(self) -> &'static str {
        ["table", "stream", "skipper", "failed"][self as usize]
    }

    pub fn parse(text: &str) -> Self {
        Self::ALL.into_iter().find(|name| name.text() == text).unwrap()
    }
}

#[derive(Debug, Clone)]
pub struct Scenario {
    pub destinations: Vec<Name>,
    pub limits: Limits,
    /// The database file is deleted, or replaced by an old copy.
    pub loses_database: bool,
    /// A power cut may come just before that, or during the rebuild. Records may then be delivered twice, so such a run
    /// is kept plain.
    pub may_repeat: bool,
    pub io_faults: bool,
    pub disk_fills: bool,
    pub servers_fail: bool,
    pub rewinds: bool,
    pub purges: bool,
}

impl Scenario {
    pub fn draw(seed: u64, rng: &mut Rng) -> Self {
        let (loses_database, may_repeat) = (seed % 8 >= 5, seed % 8 >= 6);
        let mut maybe = || !may_repeat && rng.bool();
        let mut destinations = vec![Name::Table, Name::Stream];
        destinations.extend([Name::Skipper, Name::Failed].into_iter().filter(|_| maybe()));
        // A failed write leaves the copy of the cursors behind, as a power cut does.
        let (io_faults, disk_fills) = (maybe() && !loses_database, maybe() && !loses_database);
        let (rewinds, purges) = (maybe(), maybe());
        let limits = Limits {
            max_bytes: [600, 2000, 8000][rng.usize(..3)],
            retain: if rewinds && rng.bool() { TICK * 20 } else { Duration::ZERO },
            dead_letter_bytes: [1500, 6000, 1 << 30, 1 << 30][rng.usize(..4)],
        };
        Self {
            destinations,
            limits,
            loses_database,
            may_repeat,
            io_faults,
            disk_fills,
            servers_fail: rng.u8(..4) > 0,
            rewinds,
            purges,
        }
    }

    /// Whether letters that have been shipped can be pushed out by new ones.
    pub fn evicts_letters(&self) -> bool {
        self.limits.dead_letter_bytes < 1 << 30
    }
}

/// The part of a destination's config that a reload can change.
#[derive(Debug, Clone, Copy)]
pub struct Settings {
    /// It refuses some records, as a wrong pattern would.
    pub picky: bool,
    pub gives_up: bool,
    pub batch_bytes: u64,
    pub waits: bool,
}

impl Settings {
    /// Everything goes through, at once.
    pub const MENDED: Self = Self { picky: false, gives_up: false, batch_bytes: 1 << 20, waits: false };

    pub fn draw(scenario: &Scenario, rng: &mut Rng) -> Self {
        let makes_letters = !scenario.may_repeat;
        Self {
            picky: makes_letters && rng.bool(),
            gives_up: makes_letters && rng.u8(..3) == 0,
            batch_bytes: [40, 300, 1 << 20][rng.usize(..3)],
            waits: rng.u8(..4) == 0,
        }
    }
}

/// Every record has a number of its own. The sources count in separate ranges.
pub const PER_SOURCE: u64 = 1_000_000;
pub const FILES: [&str; 2] = ["file0", "file1"];
pub const FIRST_REQUEST: u64 = PER_SOURCE * FILES.len() as u64;

pub fn line(number: u64) -> String {
    format!("{number} {}", if is_filtered(number) { "DEBUG" } else { "INFO" })
}

pub fn is_filtered(number: u64) -> bool {
    number % 11 == 10
}

/// `None` for anything that is not exactly a line that a source could write.
pub fn number(raw: &[u8]) -> Option<u64> {
    let text = std::str::from_utf8(raw).ok()?;
    text.split_once(' ')?.0.parse().ok().filter(|&number| line(number) == text)
}
