//! Searching a table. The destination picks the files and this module picks the rows.
//!
//! Times and text are tested on the Arrow arrays. The rows that remain are turned back into records, so an
//! expression means here exactly what it means in a config.

mod file;
pub mod note;
mod prune;
mod row;
mod select;

use std::ops::ControlFlow;
use std::sync::Arc;

use anyhow::{Result, ensure};
use arrow::array::RecordBatch;
use regex::bytes::{Regex, RegexBuilder};
use shipq_storage::{Block, Origin, Span};

pub use self::file::{PathValue, read_footer, read_group};
pub use self::prune::{Bounds, bounds_in};
use self::row::RowWriter;
use crate::expr::Expr;
use crate::process::{Ambient, Outcome, Pipeline, Worker};
use crate::record::{Format, Record};

/// The time of a row that has none.
pub const NO_TIME: i64 = i64::MIN;

/// A row must pass every test that is given.
#[derive(Debug, Clone, Default)]
pub struct Query {
    /// From this time on.
    pub since_us: Option<i64>,
    /// Before this time.
    pub until_us: Option<i64>,
    pub filter: Option<Expr>,
    /// Found in some value.
    pub text: Option<String>,
    pub ignore_case: bool,
    pub limit: Option<u64>,
}

impl Query {
    pub fn is_timed(&self) -> bool {
        self.since_us.is_some() || self.until_us.is_some()
    }

    /// Whether any time from `first_us` to `last_us` is wanted.
    pub fn overlaps(&self, first_us: i64, last_us: i64) -> bool {
        self.since_us.is_none_or(|since| last_us >= since) && self.until_us.is_none_or(|until| first_us < until)
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Totals {
    pub rows: u64,
    pub files_read: u64,
    pub files_skipped: u64,
}

/// Takes a row that matches, as a record and as a JSON object.
pub type Output = Box<dyn FnMut(&Record<'_>, &[u8]) -> Result<()>>;

pub struct Search {
    query: Query,
    text: Option<Regex>,
    time_column: String,
    worker: Worker,
    origin: Arc<Origin>,
    output: Output,
    output_failed: bool,
    unreadable_files: u64,
    /// Rows on which a pattern of the filter gave up.
    untested_rows: u64,
    totals: Totals,
}

impl Search {
    pub fn new(query: Query, output: Output) -> Result<Self> {
        let pattern =
            |text: &String| RegexBuilder::new(&regex::escape(text)).case_insensitive(query.ignore_case).build();
        let origin = Origin { source: String::new(), format: Format::Fields.code(), fields: Vec::new(), error: None };
        Ok(Self {
            text: query.text.as_ref().map(pattern).transpose()?,
            time_column: crate::table::TIME.to_owned(),
            worker: Pipeline::new(&[], query.filter.as_ref(), &[], Ambient::default())?.worker(),
            origin: Arc::new(origin),
            query,
            output,
            output_failed: false,
            unreadable_files: 0,
            untested_rows: 0,
            totals: Totals::default(),
        })
    }

    pub fn query(&self) -> &Query {
        &self.query
    }

    pub fn totals(&self) -> Totals {
        self.totals
    }

    /// Names a file that could not be searched, so that the others still are. Fails if the fault is the output's.
    pub fn pass_over(&mut self, file: &str, error: anyhow::Error) -> Result<()> {
        if self.output_failed {
            return Err(error);
        }
        tracing::error!("cannot search {file}: {error:#}");
        self.unreadable_files += 1;
        Ok(())
    }

    /// Fails if rows may be missing from the output.
    pub fn finish(&self) -> Result<()> {
        let (files, rows) = (self.unreadable_files, self.untested_rows);
        ensure!(files == 0, "{files} of the files could not be searched, so rows may be missing");
        ensure!(rows == 0, "a pattern in --where backtracks too much on {rows} of the rows, so they may be missing");
        Ok(())
    }

    /// Names the column that `since_us` and `until_us` apply to, if it is not `_time`.
    pub fn set_time_column(&mut self, name: &str) {
        name.clone_into(&mut self.time_column);
    }

    pub fn note_files(&mut self, read: u64, skipped: u64) {
        self.totals.files_read += read;
        self.totals.files_skipped += skipped;
    }

    /// Outputs the rows that match. Breaks once the limit is reached.
    pub fn push(&mut self, batch: &RecordBatch) -> Result<ControlFlow<()>> {
        self.push_except(batch, None)
    }

    /// `unsearched` is a column that text is not looked for in.
    fn push_except(&mut self, batch: &RecordBatch, unsearched: Option<&str>) -> Result<ControlFlow<()>> {
        let mut rows = select::by_time(batch, &self.time_column, &self.query)?;
        if let Some(text) = &self.text {
            rows = select::by_text(batch, rows, text, unsearched)?;
        }
        let writer = RowWriter::new(batch.schema_ref().fields(), batch.columns())?;
        let (mut data, mut spans) = (Vec::new(), Vec::new());
        for row in rows {
            let start = data.len();
            writer.write(row, &mut data)?;
            spans.push(Span { start: start.try_into()?, len: (data.len() - start).try_into()? });
        }

        let block = Block::new(self.origin.clone(), NO_TIME, data, spans);
        let limit = self.query.limit.unwrap_or(u64::MAX);
        let mut written = Ok(());
        self.worker.run(&block, |index, outcome| match outcome {
            _ if written.is_err() || self.totals.rows >= limit => {}
            Outcome::Keep(record) => {
                self.totals.rows += 1;
                written = (self.output)(record, block.raw(index));
            }
            Outcome::Filtered { .. } => {}
            Outcome::Dead { .. } => self.untested_rows += 1,
        });
        written.inspect_err(|_| self.output_failed = true)?;
        Ok(if self.totals.rows < limit { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
    }
}
