//! The state that names in the config key: listing it, and adopting or dropping what a rename left behind.

use super::Queue;
use crate::error::{Error, Result};
use crate::state::{Transaction, key};

impl Queue {
    pub fn consumer_names(&self) -> Vec<String> {
        self.view.lock().state.consumers.keys().cloned().collect()
    }

    /// The sources that have committed state. No I/O, but for the first call and after a key was deleted.
    pub fn source_names(&self) -> Result<Vec<String>> {
        self.settle()?;
        if let Some(names) = &self.view.lock().state.source_names {
            return Ok(names.iter().cloned().collect());
        }
        let mut store = self.store.lock();
        let names = store.keys(key::SOURCES)?.iter().map(|key| key::source_name(key)).collect();
        Ok(self.view.lock().state.source_names.insert(names).iter().cloned().collect())
    }

    /// Moves a cursor, with its intent and its dead letters, to a name that has none.
    pub fn rename_consumer(&self, from: &str, to: &str) -> Result<()> {
        self.update_names(|transaction| {
            let consumer = transaction.consumer(from)?;
            if transaction.consumers.contains_key(to) {
                return Err(Error::Exists { kind: "destination", name: to.to_owned() });
            }
            transaction.rename_letters(from, to);
            transaction.delete_consumer(from);
            transaction.put_consumer(to, consumer);
            Ok(())
        })
    }

    /// Forgets a cursor, so that what it alone held is cleaned up. Its dead letters stay until they are purged.
    pub fn remove_consumer(&self, name: &str) -> Result<()> {
        self.update_names(|transaction| {
            let consumer = transaction.consumer(name)?;
            transaction.clear_shelf(consumer.held_shelf());
            transaction.clear_shelf(consumer.replay_shelf);
            transaction.delete_consumer(name);
            Ok(())
        })
    }

    /// Moves a source's state to a name that has none.
    pub fn rename_source(&self, from: &str, to: &str) -> Result<()> {
        self.update_names(|transaction| {
            if !transaction.store.keys(&key::source(to, &[]))?.is_empty() {
                return Err(Error::Exists { kind: "source", name: to.to_owned() });
            }
            for (key, value) in take_source(transaction, from)? {
                transaction.changes.insert(key::source(to, &key), Some(value));
            }
            Ok(())
        })
    }

    pub fn remove_source(&self, name: &str) -> Result<()> {
        self.update_names(|transaction| take_source(transaction, name).map(drop))
    }

    fn update_names(&self, change: impl FnOnce(&mut Transaction<'_>) -> Result<()>) -> Result<()> {
        // An update still pending would bring the old name back.
        self.commit()?;
        self.update(change)?;
        self.try_checkpoint(&mut self.store.lock());
        Ok(())
    }
}

fn take_source(transaction: &mut Transaction<'_>, name: &str) -> Result<Vec<(Vec<u8>, Vec<u8>)>> {
    let entries = transaction.store.entries(&key::source(name, &[]))?;
    if entries.is_empty() {
        return Err(Error::NotFound { kind: "source", name: name.to_owned() });
    }
    entries.iter().for_each(|(key, _)| transaction.delete(key::source(name, key)));
    Ok(entries)
}
