//! Running a pipeline's steps over a block.

use std::ops::Range;
use std::sync::Arc;

use shipq_storage::{Block, RecordId};

use super::letters::LetterMasks;
use super::parse::settle_failure;
use super::{Action, Ambient, Halt, Pipeline, Scene, Step, original, split};
use crate::record::decode::syslog::ZONE_FIELD;
use crate::record::{Format, Record, Workspace};
use crate::time::Zone;

/// What became of a record, or of one part of a split record.
#[derive(Clone, Copy)]
pub enum Outcome<'r> {
    Keep(&'r Record<'r>),
    /// Dropped on purpose by `step`.
    Filtered {
        step: &'r str,
        why: &'r str,
    },
    /// For the dead letters. The reason names the step and the cause, and never quotes the record.
    Dead {
        reason: &'r str,
        part: Option<u32>,
    },
}

/// One thread's copy of a pipeline, with the memory that it reuses from block to block.
pub struct Worker {
    steps: Vec<Step>,
    ambient: Arc<Ambient>,
    hides_fields: bool,
    letters: Option<LetterMasks>,
    workspace: Workspace,
    /// The zone that the last syslog block named.
    zone: Zone,
}

impl Worker {
    pub(super) fn new(pipeline: Pipeline) -> Self {
        let Pipeline { steps, keys, ambient, hides_fields, letters } = pipeline;
        Self { steps, ambient, hides_fields, letters, workspace: Workspace::new(keys), zone: Zone::UTC }
    }

    /// Reports the outcomes in order, each with the index of its record in the block.
    pub fn run(&mut self, block: &Block, mut emit: impl FnMut(usize, Outcome<'_>)) {
        self.run_dyn(block, &mut emit);
    }

    /// Not generic, so that the whole hot path is compiled once and as one piece.
    fn run_dyn(&mut self, block: &Block, emit: &mut dyn FnMut(usize, Outcome<'_>)) {
        // Bytes in a format from a newer shipq still ship, as text.
        let format = Format::from_code(block.origin.format).unwrap_or(Format::Text);
        if matches!(format, Format::Syslog { .. }) {
            self.follow_zone(block);
        }
        let Self { steps, ambient, hides_fields, letters, workspace, zone } = self;
        workspace.each(block, ambient, |record, index, text| {
            let replayed = if letters.is_some() { None } else { replayed_siblings(block, index) };
            let count = replayed.as_ref().map_or(1, Range::len);
            let mut run = Run { hides_fields: *hides_fields, block, index, replayed, copies: 1, emit: &mut *emit };
            if let Some(masks) = letters {
                record.decode_letter(text);
                if let Err(halt) = masks.of(block.letter(index)).apply(record) {
                    run.halt(record, "redact (dead letters)", halt);
                    return count;
                }
            } else if let Err(failure) = record.decode(format, zone, text) {
                let scene = Scene { label: format.name(), hides_fields: *hides_fields };
                if let Err(halt) = settle_failure(record, scene, format.on_error(), None, failure) {
                    run.halt(record, scene.label, halt);
                    return count;
                }
            }
            if *hides_fields {
                record.forget_original();
            }
            run.steps(steps, record);
            count
        });
    }

    fn follow_zone(&mut self, block: &Block) {
        let name = block.origin.fields.iter().find(|(name, _)| name == ZONE_FIELD).map_or("UTC", |(_, zone)| zone);
        if name != self.zone.as_str() {
            self.zone = name.parse().unwrap_or_default();
        }
    }
}

/// The dead letters from `index` on that are siblings of one split record. It is parsed once for all of them.
#[inline]
fn replayed_siblings(block: &Block, index: usize) -> Option<Range<usize>> {
    let id = block.letter(index)?.id;
    let is_sibling = |other: RecordId| other.part.is_some() && RecordId { part: id.part, ..other } == id;
    let count = (index..block.len()).take_while(|&next| is_sibling(block.id(next))).count();
    id.part.map(|_| index..index + count.max(1))
}

/// The passage of one record through the steps.
struct Run<'e> {
    hides_fields: bool,
    block: &'e Block,
    index: usize,
    /// The dead letters that the record stands for. They name the only siblings to pass on: the rest were delivered.
    replayed: Option<Range<usize>>,
    /// How many siblings an earlier split made.
    copies: usize,
    emit: &'e mut dyn FnMut(usize, Outcome<'_>),
}

impl Run<'_> {
    fn steps(&mut self, mut steps: &mut [Step], record: &mut Record<'_>) {
        while let Some((Step { label, when, action }, later)) = steps.split_first_mut() {
            let scene = Scene { label, hides_fields: self.hides_fields };
            let result = match (when.as_ref().map_or(Ok(true), |when| when.try_matches(record)), action) {
                (Ok(false), _) => Ok(()),
                (Err(gave_up), _) => Err(gave_up.into()),
                (_, Action::Parse(parser)) => parser.apply(record, scene),
                (_, Action::Time(time)) => time.apply(record, scene),
                (_, Action::Filter(keep, why)) => match keep.try_matches(record) {
                    Ok(kept) => kept.then_some(()).ok_or(Halt::Dropped(why)),
                    Err(gave_up) => Err(gave_up.into()),
                },
                (_, Action::Add(add)) => add.apply(record),
                (_, Action::Rename(rename)) => rename.apply(record),
                (_, Action::Select(select)) => select.apply(record),
                (_, Action::Redact(redact)) => redact.apply(record),
                (_, Action::ConcealInOriginal(paths)) => {
                    let is_hidden = |name: &str| paths.iter().any(|path| path.as_str().eq_ignore_ascii_case(name));
                    original::conceal(record, paths, is_hidden);
                    Ok(())
                }
                (_, Action::Split(split)) => match self.split((split, scene.label), later, record) {
                    Ok(true) => return,
                    other => other.map(|_| ()),
                },
            };
            if let Err(halt) = result {
                return self.halt(record, label, halt);
            }
            steps = later;
        }
        match self.replayed.clone() {
            None => (self.emit)(self.index, Outcome::Keep(record)),
            Some(letters) => letters.for_each(|index| {
                record.stand_for(index);
                (self.emit)(index, Outcome::Keep(record));
            }),
        }
    }

    fn part_at(&self, index: usize) -> Option<u32> {
        self.replayed.as_ref().and(self.block.letter(index)).and_then(|letter| letter.id.part)
    }

    /// Passes the siblings through the `later` steps. `false` if there are none.
    fn split(
        &mut self,
        (split, label): (&split::Split, &str),
        later: &mut [Step],
        record: &mut Record<'_>,
    ) -> Result<bool, Halt<'static>> {
        let Some(family) = split.begin(record, self.copies)? else { return Ok(false) };
        let before = (self.replayed.clone(), self.copies);
        self.copies *= family.len();
        let mut rest = self.replayed.clone().unwrap_or(self.index..self.index + 1);
        while !rest.is_empty() {
            let item_at = |index| self.part_at(index).and_then(|part| family.item_of(part));
            let item = item_at(rest.start);
            let end = rest.clone().find(|&index| item_at(index) != item).unwrap_or(rest.end);
            self.replayed = self.replayed.take().map(|_| rest.start..end);
            if item.is_some_and(|item| item >= family.len()) {
                family.load_parent(record);
                self.halt(record, label, Halt::Dead("the replayed item is no longer among the items"));
            } else {
                for item in item.map_or(0..family.len(), |item| item..item + 1) {
                    family.load(item, record);
                    self.steps(later, record);
                }
            }
            rest.start = end;
        }
        (self.replayed, self.copies) = before;
        Ok(true)
    }

    #[cold]
    fn halt(&mut self, record: &Record<'_>, step: &str, halt: Halt<'_>) {
        for index in self.replayed.clone().unwrap_or(self.index..self.index + 1) {
            let outcome = match halt {
                Halt::Dropped(why) => Outcome::Filtered { step, why },
                Halt::Dead(cause) => Outcome::Dead {
                    reason: record.format(format_args!("{step}: {cause}")),
                    // The one that names an inner sibling is the greater.
                    part: self.part_at(index).max(record.part()),
                },
            };
            (self.emit)(index, outcome);
        }
    }
}
