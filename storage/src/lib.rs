//! shipq's crash-safe queue: a segmented log of raw records, with redb for the sources' positions and the consumers'
//! cursors and intents, and files of dead letters.
//!
//! A [`DataFolder`] holds one [`Queue`] for each task. Sources add blocks through an [`Appender`];
//! [`Queue::commit`] makes them durable and visible; each destination reads them through its own [`Consumer`].
//! The crate is synchronous and starts no threads. docs/storage.md describes the formats and the recovery.

mod block;
mod codec;
mod consumer;
mod error;
mod folder;
pub mod fs;
mod letters;
mod log;
mod position;
mod queue;
mod reserve;
mod state;

pub use block::{Block, Gap, GapCause, Item, Letter, NewBlock, Origin, Span, StateUpdate};
pub use consumer::{Backlog, Consumer, ConsumerOptions, ConsumerState, Input, Intent, Start};
pub use error::{AppendError, Error, Reset, Result};
pub use folder::DataFolder;
pub use fs::{FileSystem, OsFileSystem};
pub use letters::admin::{LetterCount, LetterFilter};
pub use letters::builder::DeadLetters;
pub use position::{ParseIdError, Position, Range, RecordId, Stream};
pub use queue::append::{Appender, Ticket};
pub use queue::read::Reader;
pub use queue::verify::Report;
pub use queue::{Limits, Queue, QueueStats};
