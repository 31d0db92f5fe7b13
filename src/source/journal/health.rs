//! What has gone wrong with a source's journals.

use std::collections::BTreeMap;

use anyhow::Error;
use parking_lot::Mutex;

use crate::source::Context;

/// Shows the source as failing for as long as any of its journals is.
pub struct Health<'a> {
    failing: Mutex<BTreeMap<String, String>>,
    cx: &'a Context,
}

impl<'a> Health<'a> {
    pub fn new(cx: &'a Context) -> Self {
        Self { failing: Mutex::default(), cx }
    }

    /// Logs an error unless it is the journal's last one again.
    pub fn set(&self, journal: &str, error: Option<&Error>) {
        let mut failing = self.failing.lock();
        match error.map(|error| format!("{error:#}")) {
            Some(error) if failing.get(journal) == Some(&error) => {}
            Some(error) => {
                tracing::error!("{error}");
                failing.insert(journal.to_owned(), error);
            }
            None => _ = failing.remove(journal),
        }
        *self.cx.failure.lock() = failing.values().cloned().reduce(|all, error| format!("{all}; {error}"));
    }

    pub fn report_gap(&self, journal: &str, cause: &str) {
        tracing::warn!("gap in {journal}: {cause}");
        self.cx.intake.metrics().gaps.inc();
    }
}
