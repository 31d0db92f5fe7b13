//! The files that hold all but the newest letters. They keep the database small, and outlast it.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;

use super::bundle::{Body, Bundle, Group};
use super::shelf::Shelf;
use crate::codec::{decode, encode, seal, unseal};
use crate::error::{IoContext, Result};
use crate::fs::write_file;
use crate::state::Transaction;
use crate::state::store::Store;
use crate::{DeadLetters, Gap, GapCause, Limits, Position, Queue, Range};

const MAGIC: &[u8; 8] = b"shipqdlq";
const SUFFIX: &str = ".letters";

impl Limits {
    /// Letters make way a bundle at a time, so the limit needs several.
    fn letter_file_bytes(&self) -> u64 {
        (self.dead_letter_bytes / 8).min(1 << 20)
    }

    /// How much of a shelf may be in the database, and so in every copy of the state.
    fn inline_letter_bytes(&self) -> u64 {
        self.letter_file_bytes().min(64 << 10)
    }
}

impl Store {
    /// A bundle's groups, or the gap that they make if their file is missing or damaged.
    pub(super) fn open_bundle(&self, bundle: &Bundle) -> Result<Result<Vec<Group>, Gap>> {
        let number = match &bundle.body {
            Body::Inline(groups) => return Ok(Ok(bundle.resolve(groups.clone()))),
            Body::File(number) => *number,
        };
        let cause = || GapCause::Damage { file: self.letter_path(number), offset: 0 };
        let gap = || Gap { range: bundle.range, records: bundle.letters(), cause: cause() };
        Ok(self.read_letters(number)?.map(|groups| bundle.resolve(groups)).ok_or_else(gap))
    }

    /// A bundle's groups. If they are lost, each of its destinations has one letter that says so.
    pub(super) fn groups(&self, bundle: &Bundle) -> Result<Vec<Group>> {
        Ok(self.open_bundle(bundle)?.unwrap_or_else(|gap| notices(bundle, &gap, self.files.fs.now_us())))
    }

    fn read_letters(&self, number: u64) -> Result<Option<Vec<Group>>> {
        let path = self.letter_path(number);
        let groups = unseal(MAGIC, &self.files.bad_blocks.read_file(&path)?, &path)?.and_then(decode);
        if groups.is_none() {
            self.files.keep_copy_of(&path);
        }
        Ok(groups)
    }

    fn write_letters(&self, number: u64, groups: &[Group]) -> Result<()> {
        let (path, bytes) = (self.letter_path(number), seal(MAGIC, &encode(&groups)));
        let write = || write_file(&*self.files.fs, &path, &bytes)?.sync().during("sync", &path);
        self.shared.reserve.spending_if_full(write)
    }

    fn letter_files(&self) -> Result<BTreeSet<u64>> {
        let names = self.files.fs.list(&self.files.dir).during("list", &self.files.dir)?;
        Ok(names.iter().filter_map(|name| name.strip_suffix(SUFFIX)?.parse().ok()).collect())
    }

    fn letter_path(&self, number: u64) -> PathBuf {
        self.files.dir.join(format!("{number:010}{SUFFIX}"))
    }
}

fn notices(bundle: &Bundle, gap: &Gap, time_us: i64) -> Vec<Group> {
    let slot = |index: usize| match index == bundle.counts.len() {
        true => bundle.range.end,
        false => Position { record: bundle.range.start.record + index as u64, ..bundle.range.start },
    };
    let notice = |(index, (destination, &records)): (usize, (&String, &u64))| {
        let mut letters = DeadLetters::new();
        letters.push_gap(&Gap { records, ..gap.clone() });
        let group = Group::new(letters.pack().remove(0), destination, time_us, 0);
        Group { range: Range::new(slot(index), slot(index + 1)), ..group }
    };
    bundle.counts.iter().enumerate().map(notice).collect()
}

impl Transaction<'_> {
    /// Moves the letters of each shelf that has too many in the database to files, and makes those durable.
    pub fn write_out_letters(&mut self) -> Result<()> {
        let (limits, files_made) = (self.head.limits, self.head.letters.files_made);
        let bundles: Vec<_> = self.bundles.values().cloned().collect();
        for shelf in bundles.chunk_by(|a, b| a.shelf == b.shelf) {
            let inline = shelf.iter().filter(|bundle| bundle.file().is_none());
            if inline.map(|bundle| bundle.stored_bytes).sum::<u64>() >= limits.inline_letter_bytes() {
                let mut runs = shelf.split(|bundle| bundle.file().is_some());
                runs.try_for_each(|run| self.write_run(run, limits.letter_file_bytes()))?;
            }
        }
        let files = &self.store.files;
        if self.head.letters.files_made > files_made {
            files.fs.sync_dir(&files.dir).during("sync", &files.dir)?;
        }
        Ok(())
    }

    fn write_run(&mut self, run: &[Arc<Bundle>], file_bytes: u64) -> Result<()> {
        let (mut groups, mut bytes) = (Vec::new(), 0);
        for (index, bundle) in run.iter().enumerate() {
            self.unshelve(bundle);
            groups.extend(self.store.groups(bundle)?);
            bytes += bundle.stored_bytes;
            if bytes >= file_bytes || index + 1 == run.len() {
                let mut merged = Bundle::new(bundle.shelf, std::mem::take(&mut groups));
                self.head.letters.files_made += 1;
                let number = self.head.letters.files_made;
                if let Body::Inline(stored) = std::mem::replace(&mut merged.body, Body::File(number)) {
                    self.store.write_letters(number, &stored)?;
                }
                self.place(merged);
                bytes = 0;
            }
        }
        Ok(())
    }

    /// Lists the letters of every file, for when no copy of the state is left to say where they stood.
    pub fn adopt_letter_files(&mut self) -> Result<()> {
        for number in self.store.letter_files()? {
            self.head.letters.files_made = number;
            if let Some(groups) = self.store.read_letters(number)? {
                self.shelve(Shelf::SHIPPABLE, &Bundle { body: Body::File(number), ..Bundle::new(Shelf::NONE, groups) });
            }
        }
        Ok(())
    }
}

impl Queue {
    /// Deletes the letter files that the state doesn't name. A checkpoint that fails can't hold that up, since a purge
    /// must make room on a full disk.
    pub(crate) fn sweep_letters(&self, store: &mut Store) -> Result<()> {
        let mut spare = store.letter_files()?;
        for number in self.view.lock().state.bundles.values().filter_map(|bundle| bundle.file()) {
            spare.remove(&number);
        }
        if !spare.is_empty() {
            self.try_checkpoint(store);
        }
        let remove = |path: PathBuf| store.files.fs.remove_file(&path).if_present("remove", &path).map(drop);
        spare.into_iter().map(|number| store.letter_path(number)).try_for_each(remove)
    }
}
