//! Finds the bad records in a request that was refused as a whole, by halving it.
//!
//! A server with a fault of its own refuses every part too. So a record is blamed only if it is refused by itself
//! after the server has shown that it takes something else.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;

use anyhow::Result;

use super::sender::{Line, Sender, prepend};
use super::{Reply, Request, Transport};

/// How many single records, from all over a request, are tried before the fault is put down to the server.
const MAX_SUSPECTS: usize = 4;
/// How many requests may be set aside like that while later ones get their turn.
const MAX_DOUBTED: usize = 3;

pub(super) struct Doubt {
    pub parts: Vec<Arc<Request>>,
    /// [`Sender::accepted`] when it was set aside.
    accepted: u64,
    reason: String,
}

/// An error: the records are held, not dead-lettered.
#[derive(Debug, thiserror::Error)]
#[error("the server refuses every record, so the fault seems to be its own: {0}")]
pub(super) struct RefusesAll(String);

impl Sender {
    /// Nothing may be in flight if there are any.
    pub(super) fn look_into_disputes(&mut self, line: &mut Line<impl Transport>) -> Result<()> {
        while let Some(request) = self.disputed.pop_front() {
            self.inquire(line, vec![request], self.accepted)?;
            if self.doubted.len() >= MAX_DOUBTED {
                self.resolve_doubts(line)?;
            }
        }
        Ok(())
    }

    /// Blames the records of the requests that were set aside, or else fails and leaves them for the next attempt.
    pub(super) fn resolve_doubts(&mut self, line: &mut Line<impl Transport>) -> Result<()> {
        let Some(latest) = self.doubted.last() else { return Ok(()) };
        let (since, reason) = (latest.accepted, latest.reason.clone());
        // The last resort costs one duplicate: without it, bad records at the end of a round would hold it for good.
        let is_working = self.accepted > since || self.witness.clone().is_some_and(|record| self.probe(line, &record));
        let mut doubted = mem::take(&mut self.doubted).into_iter().map(|doubt| doubt.parts);
        let outcome = match is_working {
            true => doubted.try_for_each(|parts| self.inquire(line, parts, since)),
            false => Err(RefusesAll(reason).into()),
        };
        prepend(&mut self.unsent, doubted.flatten().chain(self.disputed.drain(..)));
        outcome
    }

    /// Sends ever smaller parts, one at a time. Any request accepted after the first `since` clears the server.
    fn inquire(&mut self, line: &mut Line<impl Transport>, parts: Vec<Arc<Request>>, since: u64) -> Result<()> {
        let mut parts = VecDeque::from(parts);
        let (mut suspects, mut last_reason) = (Vec::<Arc<Request>>::new(), String::new());
        loop {
            let is_stuck = self.accepted == since && (parts.is_empty() || suspects.len() >= MAX_SUSPECTS);
            let empty = suspects.first().filter(|_| is_stuck).map(|suspect| Arc::new(suspect.select([])));
            if empty.is_some_and(|empty| !self.probe(line, &empty)) {
                suspects.extend(parts);
                self.doubted.push(Doubt { parts: suspects, accepted: self.accepted, reason: last_reason });
                return Ok(());
            }
            let is_working = self.accepted > since;
            if is_working {
                // They get a second try, since the server may have just recovered.
                prepend(&mut parts, suspects.drain(..));
            }
            let Some(part) = parts.pop_front() else { return Ok(()) };
            match line.exchange(&part) {
                Reply::Refused(_) if part.len() > 1 => prepend(&mut parts, part.halves().map(Arc::new)),
                Reply::Refused(reason) if is_working => {
                    self.refuse(part.id(0), reason);
                }
                Reply::Refused(reason) => {
                    last_reason = reason;
                    suspects.push(part);
                    // The largest part is next, because the neighbours of a bad record are often bad too.
                    parts.rotate_right(parts.len().min(1));
                }
                reply => {
                    let mut again = Vec::new();
                    let settled = self.settle(part, reply, &mut again);
                    prepend(&mut parts, again);
                    if settled.is_err() {
                        prepend(&mut self.unsent, suspects.into_iter().chain(parts));
                        return settled;
                    }
                }
            }
        }
    }

    fn probe(&mut self, line: &mut Line<impl Transport>, request: &Arc<Request>) -> bool {
        let is_accepted = matches!(line.exchange(request), Reply::Accepted);
        self.accepted += u64::from(is_accepted);
        is_accepted
    }
}
