//! The entries that go into the queue with the next append.

use anyhow::Result;
use shipq_storage::{NewBlock, Origin, Span, StateUpdate};

use super::export::Entry;
use super::record;
use super::units::Units;
use crate::host::now_us;
use crate::record::Format;
use crate::source::Intake;
use crate::stop::runtime;

pub struct Block<'a> {
    intake: &'a Intake,
    units: &'a Units,
    origin: Origin,
    full_bytes: usize,
    data: Vec<u8>,
    spans: Vec<Span>,
}

impl<'a> Block<'a> {
    pub fn new(intake: &'a Intake, units: &'a Units, path: Option<String>) -> Self {
        let origin = intake.origin(Format::Fields, path.map(|path| ("_path".to_owned(), path)));
        Self { intake, units, origin, full_bytes: intake.block_bytes(), data: Vec::new(), spans: Vec::new() }
    }

    /// Leaves out an entry of another unit.
    pub fn add(&mut self, entry: &Entry) {
        if self.units.is_empty() || self.units.matches(entry) {
            let start = self.data.len();
            record::write(entry, &mut self.data);
            self.spans.push(Span { start: start as u32, len: (self.data.len() - start) as u32 });
        }
    }

    pub fn is_empty(&self) -> bool {
        self.spans.is_empty()
    }

    pub fn is_full(&self) -> bool {
        self.data.len() >= self.full_bytes
    }

    /// Queues the entries with the positions after them, waiting for room.
    pub fn append(&mut self, positions: &[StateUpdate]) -> Result<()> {
        let block = [NewBlock { origin: &self.origin, received_us: now_us(), data: &self.data, spans: &self.spans }];
        let blocks = if self.is_empty() { &[][..] } else { &block };
        runtime().block_on(self.intake.append(blocks, positions))?;
        self.data.clear();
        self.data.shrink_to(2 * self.full_bytes);
        self.spans.clear();
        Ok(())
    }
}
