//! A librdkafka producer that tells when every message of a request has been acknowledged or has failed.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, Thread};
use std::time::Duration;

use anyhow::Result;
use parking_lot::Mutex;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::message::DeliveryResult;
use rdkafka::producer::{BaseProducer, Producer as _, ProducerContext, PurgeConfig};
use rdkafka::{ClientConfig, ClientContext};
use tokio::sync::oneshot;

use super::headers::Headers;
use super::message::Message;
use super::topic::Topic;
use crate::deliver::stream::Request;
use crate::net::kafka::{Trouble, setup_error};

const BUSY_POLL: Duration = Duration::from_millis(100);
/// An idle producer is polled only so that its log and error events don't pile up.
const IDLE_POLL: Duration = Duration::from_secs(10);
/// While the client retries, the broker weeds out duplicates, but the user is told nothing.
const OUTAGE_GRACE: Duration = Duration::from_secs(5);

#[derive(Debug, Clone, Copy)]
pub struct Failure {
    /// The message's place in its request.
    pub index: usize,
    pub code: Code,
    /// Whether the client itself turned it down, so that no other message is involved.
    pub is_local: bool,
}

/// What to do with a message.
#[derive(Debug, Clone, Copy)]
pub enum Course {
    /// To this partition, or to one of the client's choice.
    Send(Option<i32>),
    /// Fail it without sending it.
    Skip(Code),
}

/// Messages are numbered as they are produced, and a request is a run of those numbers.
struct Ticket {
    first: usize,
    /// The client reads the values from here. So a ticket goes only when every message is accounted for, or with
    /// the client's context, which outlives the client.
    request: Arc<Request>,
    outstanding: usize,
    failures: Vec<Failure>,
    /// Those of the messages that have been reported.
    headers: Vec<Headers>,
    done: oneshot::Sender<Vec<Failure>>,
}

#[derive(Default)]
pub struct Reports {
    pub trouble: Trouble,
    tickets: Mutex<VecDeque<Ticket>>,
    /// From the requests that are over, for those to come.
    spare_headers: Mutex<Vec<Vec<Headers>>>,
    has_failed: AtomicBool,
}

impl Reports {
    fn book(&self, number: usize, failure: Option<(Code, bool)>, headers: Option<Headers>) {
        let mut tickets = self.tickets.lock();
        let Some(at) = tickets.iter().position(|ticket| number.wrapping_sub(ticket.first) < ticket.request.len())
        else {
            return;
        };
        let ticket = &mut tickets[at];
        let index = number.wrapping_sub(ticket.first);
        ticket.failures.extend(failure.map(|(code, is_local)| Failure { index, code, is_local }));
        ticket.headers.extend(headers);
        ticket.outstanding -= 1;
        if ticket.outstanding == 0
            && let Some(Ticket { mut failures, headers, done, .. }) = tickets.remove(at)
        {
            self.spare_headers.lock().push(headers);
            failures.sort_unstable_by_key(|failure| failure.index);
            _ = done.send(failures);
        }
    }
}

impl ClientContext for Reports {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        self.trouble.log(level, facility, message);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.trouble.error(error, reason);
    }
}

impl ProducerContext for Reports {
    type DeliveryOpaque = usize;

    fn delivery(&self, result: &DeliveryResult<'_>, number: usize) {
        match result {
            Ok(message) => self.book(number, None, Headers::salvage(message)),
            Err((error, _)) => {
                self.has_failed.store(true, Ordering::Relaxed);
                self.book(number, Some((code_of(error), false)), None);
            }
        }
    }
}

pub type Client = BaseProducer<Reports>;

pub struct Producer {
    client: Arc<Client>,
    /// The poller runs for as long as this has one owner besides it, and is busy while it has more.
    interest: Option<Arc<()>>,
    poller: Thread,
    next_number: usize,
}

impl Producer {
    pub fn new(properties: &ClientConfig) -> Result<Self> {
        let client: Arc<Client> = Arc::new(properties.create_with_context(Reports::default()).map_err(setup_error)?);
        let (interest, is_transactional) = (Arc::new(()), properties.get("transactional.id").is_some());
        let (polled, watched) = (client.clone(), Arc::downgrade(&interest));
        // Not the crate's ThreadedProducer, which wakes ten times a second for good and blocks whoever drops it.
        let poll = move || {
            while let owners @ 1.. = watched.strong_count() {
                if owners == 1 {
                    thread::park_timeout(IDLE_POLL);
                }
                polled.poll(BUSY_POLL);
                // One failure voids a transaction, and the messages behind it would wait out their timeout.
                if is_transactional && polled.context().has_failed.swap(false, Ordering::Relaxed) {
                    polled.purge(PurgeConfig::default().queue().inflight());
                }
            }
        };
        let poller = thread::Builder::new().name("kafka-poll".into()).spawn(poll)?.thread().clone();
        Ok(Self { client, interest: Some(interest), poller, next_number: 0 })
    }

    pub fn client(&self) -> &Arc<Client> {
        &self.client
    }

    pub fn trouble(&self) -> &Trouble {
        &self.client.context().trouble
    }

    /// Has events served at once for as long as the result is kept.
    pub fn attend(&self) -> impl Send + use<> {
        let interest = self.interest.clone();
        self.poller.unpark();
        interest
    }

    /// Produces a request of at least one message. `course` is given each message with its place in the request.
    pub fn send(
        &mut self,
        request: &Arc<Request>,
        course: &mut dyn FnMut(usize, &Message<'_>) -> Course,
    ) -> impl Future<Output = Result<Vec<Failure>>> + use<> {
        let first = self.next_number;
        let failures = self.expect(request.clone());
        let (time_ms, mut topic) = (jiff::Timestamp::now().as_millisecond(), None::<Topic<'_>>);
        let mut spare_headers = self.client.context().spare_headers.lock().pop().unwrap_or_default().into_iter();
        for index in 0..request.len() {
            let (message, number) = (Message::read(request.item(index)), first.wrapping_add(index));
            let mut produce = |partition| {
                let topic = match &mut topic {
                    Some(topic) if topic.name == message.topic => topic,
                    other => other.insert(Topic::new(&self.client, message.topic)?),
                };
                let headers = Headers::of(&message, spare_headers.next());
                // SAFETY: the value lies in `request`, which the ticket holds until this message's report.
                unsafe { topic.produce(&message, headers, partition, time_ms, number) }
            };
            let outcome = match course(index, &message) {
                Course::Send(partition) => produce(partition),
                Course::Skip(code) => Err(code),
            };
            if let Err(code) = outcome {
                self.client.context().book(number, Some((code, true)), None);
            }
        }
        failures
    }

    fn expect(&mut self, request: Arc<Request>) -> impl Future<Output = Result<Vec<Failure>>> + use<> {
        let (done, failures) = oneshot::channel();
        let (first, outstanding, headers) = (self.next_number, request.len(), Vec::with_capacity(request.len()));
        let ticket = Ticket { first, outstanding, request, failures: Vec::new(), headers, done };
        self.next_number = self.next_number.wrapping_add(ticket.outstanding);
        self.client.context().tickets.lock().push_back(ticket);
        let (client, all_down, attention) = (self.client.clone(), self.trouble().all_down(), self.attend());
        let give_up = async move {
            all_down.await;
            tokio::time::sleep(OUTAGE_GRACE).await;
            client.purge(PurgeConfig::default().queue().inflight().non_blocking());
            std::future::pending().await
        };
        async move {
            let _attention = attention;
            tokio::select! {
                failures = failures => Ok(failures?),
                never = give_up => never,
            }
        }
    }
}

impl Drop for Producer {
    fn drop(&mut self) {
        self.interest = None;
        self.poller.unpark();
    }
}

fn code_of(error: &KafkaError) -> Code {
    error.rdkafka_error_code().unwrap_or(Code::Unknown)
}
