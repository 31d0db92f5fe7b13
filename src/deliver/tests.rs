//! Head starts, with a destination that plays the source too: each chunk that it is given makes the queue grow.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::Result;
use parking_lot::Mutex;
use shipq_storage::fs::fake::FakeFileSystem;
use shipq_storage::{ConsumerOptions, DataFolder, Input, Limits, NewBlock, Origin, Span, Start};

use super::*;
use crate::config::{Interval, Size};
use crate::destination::BatchLimits;
use crate::live_queue::LiveQueue;
use crate::metrics::Scope;
use crate::process::{Ambient, Pipeline};
use crate::record::{Format, Record};
use crate::stop::Stop;

struct Rig {
    live: Arc<LiveQueue>,
    status: Arc<Status>,
    /// The numbers of each published batch's records.
    published: Mutex<Vec<Vec<u64>>>,
}

impl Rig {
    /// One record. Ten of them are just over a batch.
    fn append(&self) {
        let origin = Origin { format: Format::Text.into(), ..Origin::default() };
        let (data, spans) = (&[b'x'; 1000], &[Span { start: 0, len: 1000 }]);
        let block = NewBlock { origin: &origin, received_us: crate::host::now_us(), data, spans };
        self.live.queue.appender("in").append(&[block], &[]).unwrap();
        self.live.queue.commit().unwrap();
        self.live.announce();
    }
}

struct Numbers(Vec<u64>);

impl Encoder for Numbers {
    type Chunk = Vec<u64>;

    fn push(&mut self, record: &Record<'_>) -> Result<(), Refusal> {
        self.0.push(record.id().record);
        Ok(())
    }

    fn take(&mut self) -> Result<Vec<u64>> {
        Ok(std::mem::take(&mut self.0))
    }
}

struct Model(Arc<Rig>, fn(&Rig, usize));

impl Destination for Model {
    fn stage(&mut self, batch: &mut Batch) -> Result<Vec<u8>> {
        let mut numbers = Vec::new();
        let sink = |chunk| {
            numbers.extend(chunk);
            self.1(&self.0, numbers.len());
            Ok(ControlFlow::Continue(()))
        };
        batch.encode(|| Numbers(Vec::new()), sink)?;
        assert!(numbers.iter().copied().eq(batch.range().start.record..batch.range().end.record));
        Ok(serde_json::to_vec(&numbers)?)
    }

    fn publish(&mut self, _: &mut Batch, plan: &[u8]) -> Result<()> {
        self.0.published.lock().push(serde_json::from_slice(plan)?);
        Ok(())
    }

    fn abandon(&mut self, _: &mut Batch, _: &[u8], _: &str) -> Result<Abandoned> {
        Ok(Abandoned::Withdrawn)
    }

    fn check(&mut self) -> Result<()> {
        Ok(())
    }
}

/// Delivers until there is nothing to do, with one record queued and a backlog announced that ends with the first batch.
/// `after_chunk` is told how many records the batch has so far.
fn deliver(after_chunk: fn(&Rig, usize)) -> (Vec<Vec<u64>>, State) {
    let folder = DataFolder::open(Arc::new(FakeFileSystem::new(1)), "/data").unwrap();
    let live = LiveQueue::new(folder.open_queue("app", Limits::default()).unwrap());
    let options = ConsumerOptions { input: Input::Records, start: Start::Beginning, skippable: false };
    let rig = Arc::new(Rig { live: live.clone(), status: Arc::default(), published: Mutex::default() });
    let (batch, unread) =
        (BatchLimits { size: Size(10_500), interval: Interval::secs(3600) }, live.lockstep.add_source());
    let parts = Parts {
        consumer: live.queue.consumer("out", options).unwrap(),
        live,
        will_drain: false,
        kind: "archive",
        destination: Box::new(Model(rig.clone(), after_chunk)),
        pipeline: Pipeline::new(&[], None, &[], Ambient::default()).unwrap(),
        policy: Policy { batch, give_up_after: None, bytes_per_second: None },
        status: rig.status.clone(),
        metrics: DeliveryMetrics::new(&Scope::default()),
        stop: Stop::default(),
    };
    let mut delivery = Delivery::new(parts, Now::read());
    rig.append();
    unread.set(1 << 30);
    loop {
        match delivery.step(Now::read()) {
            Next::Again => {}
            Next::Moved => unread.set(0),
            Next::Wait(_) => return (rig.published.lock().clone(), *rig.status.state.lock()),
        }
    }
}

#[test]
fn a_batch_with_a_head_start_grows_to_its_size_and_no_further() {
    assert_eq!(deliver(|rig, _| rig.append()), (vec![Vec::from_iter(0..9)], State::Batching));
}

#[test]
fn a_drain_ends_a_growing_batch() {
    let drain_at_four = |rig: &Rig, records| {
        if records < 4 {
            rig.append();
        } else {
            rig.status.drain.store(true, Relaxed);
            rig.live.announce();
        }
    };
    assert_eq!(deliver(drain_at_four), (vec![Vec::from_iter(0..4)], State::Idle));
}

#[test]
fn a_batch_whose_records_never_come_waits_for_its_interval() {
    assert_eq!(deliver(|_, _| {}), (Vec::new(), State::Batching));
}

#[test]
fn a_pause_drops_a_growing_batch() {
    let pause = |rig: &Rig, _| {
        rig.live.queue.stored_consumer("out").unwrap().set_paused(true).unwrap();
        rig.append();
    };
    assert_eq!(deliver(pause), (Vec::new(), State::Paused));
}
