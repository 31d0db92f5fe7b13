//! What must hold once a run has healed and drained: each committed record is delivered once, dead-lettered,
//! filtered or in a reported gap, and nothing is invented.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use shipq_storage::{ConsumerState, Error, LetterFilter, Queue, RecordId};

use super::destinations::Row;
use super::scenario::{FILES, FIRST_REQUEST, Name, PER_SOURCE, Scenario, is_filtered, number};

#[derive(Debug, Clone)]
pub struct Letter {
    pub destination: Name,
    pub reason: Arc<str>,
    pub row: Row,
}

pub fn letters(queue: &Arc<Queue>, filter: &LetterFilter) -> Result<Vec<Letter>, Error> {
    let mut letters = Vec::new();
    for block in queue.export_letters(filter) {
        let block = block?;
        for (index, letter) in (0..block.len()).map(|index| (index, block.letter(index).unwrap())) {
            let row = Row { id: letter.id, raw: String::from_utf8_lossy(block.raw(index)).into_owned() };
            letters.push(Letter { destination: Name::parse(&letter.destination), reason: letter.reason.clone(), row });
        }
    }
    Ok(letters)
}

/// What the sources and the operator were told.
#[derive(Debug, Default)]
pub struct Oracle {
    /// How far each file is safe to delete.
    pub done: [u64; FILES.len()],
    requested: u64,
    answered: BTreeSet<u64>,
    pub purged: Vec<Letter>,
    /// By a purge that failed.
    pub maybe_purged: Vec<Letter>,
    /// To which record, and whether it is sure to have happened.
    pub rewinds: Vec<(Name, u64, bool)>,
}

/// How a run ended.
pub struct Outcome {
    pub file_positions: [u64; FILES.len()],
    pub queued: u64,
    pub rows: BTreeMap<Name, Vec<Row>>,
    pub states: BTreeMap<Name, ConsumerState>,
}

impl Oracle {
    pub fn new_request(&mut self, records: u64) -> Range<u64> {
        self.requested += records;
        FIRST_REQUEST + self.requested - records..FIRST_REQUEST + self.requested
    }

    pub fn acknowledge(&mut self, numbers: Range<u64>) {
        match self.done.get_mut((numbers.start / PER_SOURCE) as usize) {
            Some(done) => *done = (numbers.end % PER_SOURCE).max(*done),
            None => self.answered.extend(numbers),
        }
    }

    pub fn check(&self, scenario: &Scenario, outcome: &Outcome) -> Result<()> {
        let queued = self.queued_records(outcome)?;
        let shipped = outcome.rows.get(&Name::Failed).map_or(&[][..], Vec::as_slice);
        let ids: BTreeSet<_> = shipped.iter().map(|row| row.id).collect();
        ensure!(ids.len() == shipped.len(), "a dead letter was shipped twice");
        // Once shipped, a letter may be pushed out by newer ones.
        let purged_by_reader =
            self.purged.iter().chain(&self.maybe_purged).filter(|letter| letter.destination == Name::Failed);
        let evictable =
            shipped.iter().chain(purged_by_reader.map(|letter| &letter.row)).filter(|_| scenario.evicts_letters());
        let evictable: BTreeSet<_> = evictable.map(|row| row.raw.as_str()).collect();

        for (&name, rows) in &outcome.rows {
            let state = &outcome.states[&name];
            ensure!(name == Name::Skipper || state.gaps == 0, "{name:?} met a gap of {} records", state.gap_records);
            ensure!(
                scenario.may_repeat || state.delivered == rows.len() as u64,
                "{name:?} has {} rows, and counts {}",
                rows.len(),
                state.delivered
            );
            if name != Name::Failed {
                self.check_destination(scenario, name, outcome, &queued, &evictable)
                    .with_context(|| format!("{name:?}"))?;
            }
        }
        Ok(())
    }

    /// The numbers of the committed records that aren't filtered, each with its place in the queue if anything
    /// tells of it. It also checks that nothing is invented, and that no source queued a record twice.
    fn queued_records(&self, outcome: &Outcome) -> Result<BTreeMap<u64, Option<u64>>> {
        let from_files =
            outcome.file_positions.iter().zip(0..).flat_map(|(&end, file)| file * PER_SOURCE..file * PER_SOURCE + end);
        let sure: BTreeSet<u64> = from_files.chain(self.answered.iter().copied()).collect();
        let unanswered = self.requested - self.answered.len() as u64;
        ensure!(
            outcome.file_positions.iter().zip(self.done).all(|(&end, done)| end >= done),
            "a file's position went back"
        );
        let surplus = outcome.queued.checked_sub(sure.len() as u64);
        ensure!(
            surplus.is_some_and(|surplus| surplus <= unanswered),
            "{} records were queued, for {}",
            outcome.queued,
            sure.len()
        );

        let mut queued: BTreeMap<_, _> =
            sure.into_iter().filter(|&number| !is_filtered(number)).map(|number| (number, None)).collect();
        let rows = outcome.rows.iter().filter(|(name, _)| **name != Name::Failed).flat_map(|(_, rows)| rows);
        let letters = self.purged.iter().chain(&self.maybe_purged).filter(|letter| letter.destination != Name::Failed);
        let mut ids: BTreeMap<u64, RecordId> = BTreeMap::new();
        for row in rows.chain(letters.map(|letter| &letter.row).filter(|row| gap(&row.raw).is_none())) {
            let was_sent = |number: &u64| {
                queued.contains_key(number) || (FIRST_REQUEST..FIRST_REQUEST + self.requested).contains(number)
            };
            let number =
                number(row.raw.as_bytes()).filter(was_sent).with_context(|| format!("{row:?} was never queued"))?;
            ensure!(!is_filtered(number), "{row:?} should have been filtered");
            let id = RecordId { rewinds: 0, ..row.id };
            ensure!(*ids.entry(number).or_insert(id) == id, "{row:?} was queued twice");
            queued.insert(number, Some(id.record));
        }
        Ok(queued)
    }

    fn check_destination(
        &self,
        scenario: &Scenario,
        name: Name,
        outcome: &Outcome,
        queued: &BTreeMap<u64, Option<u64>>,
        evictable: &BTreeSet<&str>,
    ) -> Result<()> {
        let own = |letters: &'_ [Letter]| {
            letters
                .iter()
                .filter(|letter| letter.destination == name)
                .map(|letter| letter.row.clone())
                .collect::<Vec<_>>()
        };
        let (purged, maybe_purged) = (own(&self.purged), own(&self.maybe_purged));
        let rewinds: Vec<_> = self.rewinds.iter().filter(|rewind| rewind.0 == name).collect();
        let told = purged.iter().chain(&maybe_purged).map(|row| row.raw.as_str()).chain(evictable.iter().copied());
        let gaps: BTreeSet<_> = told.filter(|_| name == Name::Skipper).filter_map(gap).collect();
        let in_gap = |place: u64| gaps.iter().any(|&(start, records)| (start..start + records).contains(&place));
        let state = &outcome.states[&name];
        if rewinds.is_empty() {
            let reported: u64 = gaps.iter().map(|gap| gap.1).sum();
            ensure!(
                reported == state.gap_records,
                "letters report {reported} records in gaps, not {}",
                state.gap_records
            );
        }

        // Each rewind begins a pass, in which a record may be accounted for once more.
        let mut passes = BTreeSet::new();
        for row in outcome.rows[&name].iter().chain(&purged) {
            let Some(number) = number(row.raw.as_bytes()) else { continue };
            ensure!(passes.insert((number, row.id.rewinds)) || scenario.may_repeat, "{row:?} is doubled");
            let was_rewound = rewinds.iter().any(|rewind| rewind.1 <= row.id.record);
            ensure!(
                row.id.rewinds as usize <= rewinds.len() && (row.id.rewinds == 0 || was_rewound),
                "{row:?} was not rewound"
            );
            ensure!(!rewinds.is_empty() || !in_gap(row.id.record), "{row:?} is also in a gap");
        }
        passes.extend(maybe_purged.iter().filter_map(|row| Some((number(row.raw.as_bytes())?, row.id.rewinds))));
        let evictable: BTreeSet<_> = evictable.iter().filter_map(|raw| number(raw.as_bytes())).collect();

        let last_rewind = rewinds.last().filter(|rewind| rewind.2).map_or(u64::MAX, |rewind| rewind.1);
        for (&number, &place) in queued {
            if evictable.contains(&number) || place.is_some_and(in_gap) {
                continue;
            }
            ensure!(
                passes.range((number, 0)..(number + 1, 0)).next().is_some(),
                "record {number} (at {place:?}) is lost"
            );
            let is_due_again = place.is_some_and(|place| place >= last_rewind);
            ensure!(
                !is_due_again || passes.contains(&(number, state.rewinds)),
                "record {number} was not sent again after a rewind"
            );
        }
        Ok(())
    }
}

/// The first record and the length of the gap that a letter reports.
fn gap(raw: &str) -> Option<(u64, u64)> {
    let (records, rest) = raw.strip_prefix("gap: ")?.split_once(" records from position ")?;
    Some((rest.split_once(' ')?.0.parse().ok()?, records.parse().ok()?))
}
