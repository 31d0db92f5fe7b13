//! Keeps several requests in flight, and knows at every moment which records have yet to arrive.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use anyhow::{Result, anyhow};
use shipq_storage::RecordId;
use tokio::task::JoinHandle;

use super::{Again, Reply, Request, Transport, Verdict};
use crate::deliver::RetryAfter;
use crate::stop::{Stop, runtime};

/// Records that will not be delivered: with a reason they are dead letters, without one they are discarded.
pub type Refusals = HashMap<RecordId, Option<Arc<str>>>;

/// A transport, and the order to stop waiting for it.
pub struct Line<T> {
    pub transport: T,
    pub stop: Stop,
}

impl<T: Transport> Line<T> {
    fn launch(&mut self, request: &Arc<Request>) -> Flight {
        use tracing::Instrument;
        Flight(runtime().spawn(self.transport.send(request.clone()).in_current_span()))
    }

    fn wait(&self, mut flight: Flight) -> Reply {
        match self.stop.block_on(&mut flight.0) {
            Ok(Ok(reply)) => reply,
            Ok(Err(panic)) => Reply::Failed(panic.into()),
            Err(stopped) => Reply::Failed(stopped.into()),
        }
    }

    pub fn exchange(&mut self, request: &Arc<Request>) -> Reply {
        let flight = self.launch(request);
        self.wait(flight)
    }
}

struct Flight(JoinHandle<Reply>);

impl Drop for Flight {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// One round's requests. After an error nothing is in flight, and the next call goes on where it left off.
#[derive(Default)]
pub struct Sender {
    pub(super) unsent: VecDeque<Arc<Request>>,
    in_flight: VecDeque<(Arc<Request>, Flight)>,
    /// Refused as a whole, and not yet looked into.
    pub(super) disputed: VecDeque<Arc<Request>>,
    /// Refused in every part, with no sign that the server takes anything else.
    pub(super) doubted: Vec<super::inquiry::Doubt>,
    /// How many requests the server has accepted, at least in part.
    pub(super) accepted: u64,
    /// One record that has arrived.
    pub(super) witness: Option<Arc<Request>>,
    /// The smallest request that was too large, so that its like is split without asking.
    too_large: Option<usize>,
    pub refusals: Refusals,
    /// A flood of refusals mostly has one reason, which is then kept once.
    last_reason: Arc<str>,
}

impl Sender {
    pub fn enqueue(&mut self, requests: Vec<Request>) {
        self.unsent.extend(requests.into_iter().map(Arc::new));
    }

    /// Returns once every request has been launched and there is room for one more, which only then takes memory.
    pub fn launch_all(&mut self, line: &mut Line<impl Transport>) -> Result<()> {
        self.look_into_disputes(line)?;
        loop {
            if self.in_flight.len() >= line.transport.limits().in_flight {
                self.land_oldest(line)?;
                continue;
            }
            let Some(request) = self.unsent.pop_front() else { return Ok(()) };
            if request.len() > 1 && self.too_large.is_some_and(|bytes| request.bytes() >= bytes) {
                prepend(&mut self.unsent, request.halves().map(Arc::new));
            } else {
                let flight = line.launch(&request);
                self.in_flight.push_back((request, flight));
            }
        }
    }

    /// Returns once every record has arrived or been refused.
    pub fn land_all(&mut self, line: &mut Line<impl Transport>) -> Result<()> {
        loop {
            self.launch_all(line)?;
            if !self.in_flight.is_empty() {
                self.land_oldest(line)?;
            } else if !self.doubted.is_empty() {
                self.resolve_doubts(line)?;
            } else {
                return Ok(());
            }
        }
    }

    /// Waits for what is in flight and sends nothing more.
    pub fn halt(&mut self, line: &Line<impl Transport>) -> Result<()> {
        let (mut again, mut errors) = (Vec::new(), Vec::new());
        while let Some((request, flight)) = self.in_flight.pop_front() {
            errors.extend(self.settle(request, line.wait(flight), &mut again).err());
        }
        prepend(&mut self.unsent, again);
        errors.into_iter().min_by_key(rank).map_or(Ok(()), Err)
    }

    /// The records that have neither arrived nor been refused.
    pub fn unsettled(&self) -> impl Iterator<Item = RecordId> {
        let doubted = self.doubted.iter().flat_map(|doubt| &doubt.parts);
        let requests = self.unsent.iter().chain(&self.disputed).chain(doubted);
        requests.flat_map(|request| (0..request.len()).map(|index| request.id(index)))
    }

    /// Anything but a full success stops the flow until the rest has landed, so that what is resent stays in order.
    fn land_oldest(&mut self, line: &mut Line<impl Transport>) -> Result<()> {
        let Some((request, flight)) = self.in_flight.pop_front() else { return Ok(()) };
        let mut again = Vec::new();
        let settled = self.settle(request, line.wait(flight), &mut again);
        if settled.is_ok() && again.is_empty() && self.disputed.is_empty() {
            return Ok(());
        }
        let rest = self.halt(line);
        prepend(&mut self.unsent, again);
        match [settled, rest].into_iter().filter_map(Result::err).min_by_key(rank) {
            Some(error) => Err(error),
            None => self.look_into_disputes(line),
        }
    }

    /// Books a reply, and adds to `again` what must be sent once more.
    pub(super) fn settle(&mut self, request: Arc<Request>, reply: Reply, again: &mut Vec<Arc<Request>>) -> Result<()> {
        match reply {
            Reply::Accepted => {
                self.note_arrival(&request, 0);
            }
            Reply::Itemized { verdicts, error } => return self.settle_items(&request, verdicts, error, again),
            Reply::TooLarge(_) if request.len() > 1 => {
                self.too_large = Some(request.bytes().min(self.too_large.unwrap_or(usize::MAX)));
                again.extend(request.halves().map(Arc::new));
            }
            Reply::TooLarge(reason) => self.refuse(request.id(0), reason),
            Reply::Refused(_) => self.disputed.push_back(request),
            Reply::Failed(error) => {
                again.push(request);
                return Err(error);
            }
        }
        Ok(())
    }

    fn note_arrival(&mut self, request: &Request, index: usize) {
        self.accepted += 1;
        if self.witness.is_none() && index < request.len() {
            self.witness = Some(Arc::new(request.select([index])));
        }
    }

    pub(super) fn refuse(&mut self, id: RecordId, reason: String) {
        if *self.last_reason != reason {
            self.last_reason = reason.into();
        }
        self.refusals.insert(id, Some(self.last_reason.clone()));
    }

    fn settle_items(
        &mut self,
        request: &Request,
        verdicts: Vec<(usize, Verdict)>,
        error: Option<anyhow::Error>,
        again: &mut Vec<Arc<Request>>,
    ) -> Result<()> {
        if verdicts.len() < request.len() {
            let first_unlisted = verdicts.iter().enumerate().take_while(|(nth, (index, _))| nth == index).count();
            self.note_arrival(request, first_unlisted);
        }
        let mut unsent = Vec::new();
        for (index, verdict) in verdicts {
            match verdict {
                Verdict::Refused(reason) => self.refuse(request.id(index), reason),
                Verdict::Dropped => _ = self.refusals.insert(request.id(index), None),
                Verdict::Unsent => unsent.push(index),
            }
        }
        if unsent.is_empty() {
            return error.map_or(Ok(()), Err);
        }
        again.push(Arc::new(request.select(unsent)));
        Err(error.unwrap_or_else(|| anyhow!("the server did not take every record")))
    }
}

/// Of several errors, the lowest rank is reported: a wait that the server asked for must not be lost.
fn rank(error: &anyhow::Error) -> u8 {
    match (error.is::<RetryAfter>(), error.is::<Again>()) {
        (true, _) => 0,
        (false, false) => 1,
        (false, true) => 2,
    }
}

pub(super) fn prepend<T>(queue: &mut VecDeque<T>, items: impl IntoIterator<Item = T, IntoIter: DoubleEndedIterator>) {
    items.into_iter().rev().for_each(|item| queue.push_front(item));
}
