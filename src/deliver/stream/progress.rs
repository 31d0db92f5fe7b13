//! How far a round has come. It outlives a failed attempt, but not the process.

use anyhow::Result;
use shipq_storage::{Range, RecordId};

use super::pack::{ChunkEncoder, Packer};
use super::plan::Plan;
use super::sender::{Line, Refusals, Sender};
use super::{Round, Transport};
use crate::deliver::Batch;

/// JSON adds the field names of every record, and the time, host and path.
const USUAL_GROWTH: usize = 2;

pub struct Progress {
    pub round: Round,
    pub plan: Plan,
    pub sender: Sender,
    /// For each part, how many of its records the sender has been given, and whether that is all of them.
    handed: Vec<(usize, bool)>,
    /// Records to leave out, since an earlier transaction has shown that they are refused.
    left_out: Refusals,
    /// Whether its transaction may have been committed.
    pub may_be_committed: bool,
}

impl Progress {
    /// `is_resumed` tells that the round may come from an earlier process.
    pub fn new(batch: &Batch, plan: Plan, is_resumed: bool) -> Self {
        Self {
            round: Round { id: batch.id(), end: batch.range().end.record, transaction: plan.transaction.clone() },
            sender: Sender::default(),
            handed: vec![(0, false); plan.cuts.len()],
            left_out: plan.refusals.iter().cloned().collect(),
            may_be_committed: is_resumed && plan.transaction.is_some(),
            plan,
        }
    }

    /// Forgets what has arrived, because its transaction is void.
    pub fn start_over(&mut self) {
        self.left_out.extend(std::mem::take(&mut self.sender).refusals);
        self.handed.fill((0, false));
    }

    /// Whether the plan knows of every refusal so far.
    pub fn is_as_planned(&self) -> bool {
        self.left_out.len() == self.plan.refusals.len()
            && self.sender.refusals.keys().all(|id| self.left_out.contains_key(id))
    }

    /// Sends whatever has not arrived yet.
    pub fn send(&mut self, batch: &mut Batch, line: &mut Line<impl Transport>) -> Result<()> {
        self.sender.launch_all(line)?;
        for (index, part) in self.parts(batch) {
            if self.handed[index].1 && batch.is_encoded(part) {
                continue;
            }
            if let Err(error) = self.send_part(batch, line, index, part) {
                // Only after an error from the queue is anything still in flight.
                return self.sender.halt(line).and(Err(error));
            }
        }
        self.sender.land_all(line)
    }

    fn send_part<T: Transport>(
        &mut self,
        batch: &mut Batch,
        line: &mut Line<T>,
        index: usize,
        part: Range,
    ) -> Result<()> {
        let Self { sender, handed, left_out, .. } = self;
        let mut packer = Packer::new(self.round.id, self.plan.request_bytes, expected_bytes(part));
        let (writer, mut seen) = (line.transport.writer(), 0);
        batch.encode_part(
            part,
            || ChunkEncoder::new(writer.clone(), expected_bytes(part)),
            |chunk| {
                for (id, route, item) in chunk.entries() {
                    seen += 1;
                    if seen <= handed[index].0 || leave_out(left_out, id, &mut sender.refusals) {
                        continue;
                    }
                    if !packer.fits(item) {
                        sender.enqueue(packer.take());
                        handed[index].0 = seen - 1;
                        sender.launch_all(line)?;
                    }
                    packer.push(id, route, item);
                }
                Ok(())
            },
        )?;
        sender.enqueue(packer.take());
        handed[index] = (seen, true);
        sender.launch_all(line)
    }

    /// Encodes the round without sending it, for the counts and dead letters that encoding gives.
    /// Returns the records that the sender was never given.
    pub fn skim(&mut self, batch: &mut Batch, transport: &impl Transport) -> Result<Vec<RecordId>> {
        let mut untried = Vec::new();
        for (index, part) in self.parts(batch) {
            let mut seen = 0;
            batch.encode_part(
                part,
                || ChunkEncoder::new(transport.writer(), expected_bytes(part)),
                |chunk| {
                    for (id, ..) in chunk.entries() {
                        seen += 1;
                        if seen > self.handed[index].0 && !leave_out(&self.left_out, id, &mut self.sender.refusals) {
                            untried.push(*id);
                        }
                    }
                    Ok(())
                },
            )?;
        }
        Ok(untried)
    }

    /// Tells the loop of the records that the server refused.
    pub fn report(&self, batch: &mut Batch) {
        for (&id, reason) in &self.sender.refusals {
            if let Some(reason) = reason {
                batch.reject(id, reason.clone());
            }
        }
        batch.count_dropped(self.dropped());
    }

    pub fn dropped(&self) -> u64 {
        self.sender.refusals.values().filter(|reason| reason.is_none()).count() as u64
    }

    fn parts(&self, batch: &Batch) -> Vec<(usize, Range)> {
        self.plan.parts(batch.range().start).enumerate().collect()
    }
}

fn expected_bytes(part: Range) -> usize {
    part.bytes() as usize * USUAL_GROWTH
}

fn leave_out(left_out: &Refusals, id: &RecordId, refusals: &mut Refusals) -> bool {
    left_out.get(id).map(|reason| refusals.insert(*id, reason.clone())).is_some()
}
