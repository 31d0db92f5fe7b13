//! The sender against a scripted server.

use std::sync::Arc;

use anyhow::{Result, anyhow};
use futures::future::BoxFuture;
use shipq_storage::RecordId;

use super::inquiry::RefusesAll;
use super::pack::Packer;
use super::sender::{Line, Sender};
use super::{Limits, Reply, Request, Transport, Verdict, Writer};
use crate::deliver::Refusal;
use crate::record::Record;
use crate::stop::Stop;

struct Server<F> {
    answer: F,
    requests: usize,
    arrived: Vec<u64>,
}

#[derive(Clone)]
struct NoWriter;

impl Writer for NoWriter {
    fn write(&mut self, _: &Record<'_>, _: &mut Vec<u8>) -> Result<(), Refusal> {
        unreachable!("these tests make their own requests")
    }
}

impl<F: FnMut(&[u64]) -> Reply + Send + 'static> Transport for Server<F> {
    type Writer = NoWriter;

    fn writer(&self) -> NoWriter {
        NoWriter
    }

    fn limits(&self) -> Limits {
        Limits { in_flight: 3, round_parts: 1, request_bytes: None }
    }

    fn send(&mut self, request: Arc<Request>) -> BoxFuture<'static, Reply> {
        let records: Vec<_> = (0..request.len()).map(|index| request.id(index).record).collect();
        assert!(request.body().iter().copied().eq(records.iter().map(|&record| record as u8)));
        let reply = (self.answer)(&records);
        let has_arrived = |index: &usize| match &reply {
            Reply::Accepted => true,
            Reply::Itemized { verdicts, .. } => verdicts.iter().all(|(listed, _)| listed != index),
            _ => false,
        };
        self.arrived.extend((0..records.len()).filter(has_arrived).map(|index| records[index]));
        self.requests += 1;
        Box::pin(std::future::ready(reply))
    }

    fn check(&mut self) -> Result<()> {
        Ok(())
    }
}

/// Requests of `each` records of one byte, numbered from zero.
fn round<F>(requests: u64, each: u64, answer: F) -> (Sender, Line<Server<F>>)
where
    F: FnMut(&[u64]) -> Reply,
{
    let (mut sender, mut packer) = (Sender::default(), Packer::new(1, usize::MAX, 0));
    for record in 0..requests * each {
        packer.push(&RecordId { record, ..RecordId::default() }, b"", &[record as u8]);
        if (record + 1) % each == 0 {
            sender.enqueue(packer.take());
        }
    }
    (sender, Line { transport: Server { answer, requests: 0, arrived: Vec::new() }, stop: Stop::default() })
}

fn sorted(records: impl Iterator<Item = u64>) -> Vec<u64> {
    let mut records: Vec<_> = records.collect();
    records.sort_unstable();
    records
}

fn refused(sender: &Sender) -> Vec<u64> {
    sorted(sender.refusals.keys().map(|id| id.record))
}

/// A server that refuses a request with a bad record in it, and one with no record.
fn strict(is_bad: impl Fn(u64) -> bool) -> impl Fn(&[u64]) -> Reply {
    move |records| match records.is_empty() || records.iter().any(|&record| is_bad(record)) {
        true => Reply::Refused("bad".into()),
        false => Reply::Accepted,
    }
}

#[test]
fn a_run_of_bad_records_is_found_and_its_neighbours_arrive_once() {
    let (mut sender, mut line) = round(5, 100, strict(|record| (90..260).contains(&record)));
    sender.land_all(&mut line).unwrap();
    assert_eq!(refused(&sender), Vec::from_iter(90..260));
    assert_eq!(sorted(line.transport.arrived.into_iter()), Vec::from_iter((0..90).chain(260..500)));
}

#[test]
fn bad_records_at_the_end_of_a_round_cost_one_duplicate_rather_than_hold_it() {
    let (mut sender, mut line) = round(2, 10, strict(|record| record >= 10));
    sender.land_all(&mut line).unwrap();
    assert_eq!(refused(&sender), Vec::from_iter(10..20));
    assert_eq!(line.transport.arrived, Vec::from_iter((0..10).chain([0])));
}

#[test]
fn a_record_from_a_request_that_arrived_in_part_shows_that_the_server_works() {
    let (mut sender, mut line) = round(2, 10, |records: &[u64]| match records {
        [0, ..] => Reply::Itemized { verdicts: vec![(0, Verdict::Refused("bad".into()))], error: None },
        _ => strict(|record| record >= 10)(records),
    });
    sender.land_all(&mut line).unwrap();
    assert_eq!(refused(&sender), Vec::from_iter([0].into_iter().chain(10..20)));
}

#[test]
fn a_lone_bad_record_is_blamed_if_the_server_takes_an_empty_request() {
    let (mut sender, mut line) =
        round(1, 1, |records| if records.is_empty() { Reply::Accepted } else { Reply::Refused("bad".into()) });
    sender.land_all(&mut line).unwrap();
    assert_eq!(sender.refusals[&RecordId::default()].as_deref(), Some("bad"));
}

#[test]
fn a_server_that_turns_to_refusing_everything_is_held_after_a_few_requests() {
    let mut answered = 0;
    let (mut sender, mut line) = round(8, 10_000, move |_| {
        answered += 1;
        if answered <= 2 { Reply::Accepted } else { Reply::Refused("unknown tenant".into()) }
    });
    assert!(sender.land_all(&mut line).unwrap_err().is::<RefusesAll>());
    assert!(line.transport.requests < 200, "{}", line.transport.requests);
    assert!(sender.refusals.is_empty());
    assert_eq!(sorted(sender.unsettled().map(|id| id.record)), Vec::from_iter(20_000..80_000));
}

#[test]
fn a_size_limit_is_learned_once_and_order_holds() {
    let (mut sender, mut line) =
        round(30, 64, |records| if records.len() > 16 { Reply::TooLarge("large".into()) } else { Reply::Accepted });
    sender.land_all(&mut line).unwrap();
    assert_eq!(line.transport.arrived, Vec::from_iter(0..30 * 64));
    assert_eq!(line.transport.requests, 30 * 4 + 6);
}

#[test]
fn under_random_faults_each_record_arrives_once_or_is_refused() {
    for seed in 0..50 {
        let mut random = fastrand::Rng::with_seed(seed);
        let is_bad = |record: u64| record % 37 == 5;
        let (mut sender, mut line) = round(6, 40, move |records| match random.u8(..10) {
            0 => Reply::Failed(anyhow!("down")),
            1 if records.len() > 1 => Reply::TooLarge("large".into()),
            2 => {
                let verdict = |(index, &record)| match is_bad(record) {
                    true => Some((index, Verdict::Refused("bad".into()))),
                    false => random.bool().then_some((index, Verdict::Unsent)),
                };
                Reply::Itemized { verdicts: records.iter().enumerate().filter_map(verdict).collect(), error: None }
            }
            _ if records.iter().any(|&record| is_bad(record)) => Reply::Refused("bad".into()),
            _ => Reply::Accepted,
        });
        // The one record that is kept as evidence may be sent again.
        let arrived = |sender: &Sender, arrived: &[u64]| {
            let (witness, mut records) =
                (sender.witness.as_ref().map(|one| one.id(0).record), sorted(arrived.iter().copied()));
            records.dedup_by(|a, b| a == b && Some(*a) == witness);
            records
        };
        while sender.land_all(&mut line).is_err() {
            let accounted = sender.unsettled().map(|id| id.record).chain(refused(&sender));
            assert_eq!(
                sorted(accounted.chain(arrived(&sender, &line.transport.arrived))),
                Vec::from_iter(0..240),
                "seed {seed}"
            );
        }
        let (bad, good): (Vec<_>, Vec<_>) = (0..240).partition(|&record| is_bad(record));
        assert_eq!((refused(&sender), arrived(&sender, &line.transport.arrived)), (bad, good), "seed {seed}");
    }
}
