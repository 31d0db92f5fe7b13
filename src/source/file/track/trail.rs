//! One run of content, and the open file that holds it.

use std::io;

use super::checkpoint::{Checkpoint, Loss};
use crate::source::file::content::Content;
use crate::source::file::disk::{Disk, Micros, Stat};
use crate::source::file::frame::Resume;
use crate::source::file::identity::{Fingerprint, Lost};
use crate::source::file::read::Cursor;

#[derive(Default)]
pub struct Trail {
    pub saved: Checkpoint,
    pub content: Option<Content>,
    pub cursor: Option<Cursor>,
    /// The file was deleted or moved out of sight, and only our descriptor reaches it.
    pub held: bool,
    /// Its name no longer leads to it.
    pub rotated: bool,
    /// The config no longer selects it.
    pub unwanted: bool,
    /// The source has turned it down, which holds until the rules change.
    pub refused: bool,
    /// It may have changed since it was last checked. Of a lost trail: its last bytes are to be queued.
    pub touched: bool,
    /// The furthest offset read since the start, and the steady time at which that moved.
    pub reached: u64,
    pub grew_at: Micros,
    /// With `--once`, its size when reading began.
    pub goal: Option<u64>,
}

/// What a look at a trail's file shows.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Health {
    Intact,
    /// Another file, or none, is at its path.
    Moved,
    Overwritten,
}

impl Trail {
    pub fn is_lost(&self) -> bool {
        self.saved.loss.is_some()
    }

    /// The file was empty when last seen. Its first bytes have to be judged like a new file's.
    pub fn is_blank(&self) -> bool {
        self.saved.fingerprint.is_empty() && !self.held && !self.is_lost()
    }

    pub fn is_readable(&self) -> bool {
        !self.unwanted && !self.saved.bystander && !self.is_blank()
    }

    /// Stored bytes that have yet to be queued.
    pub fn unread_bytes(&self) -> u64 {
        if self.unwanted || self.is_lost() || !self.saved.has_unread() {
            0
        } else if self.saved.compressed {
            self.saved.size.saturating_sub(self.content.as_ref().map_or(0, Content::stored_bytes_read))
        } else {
            self.saved.size.saturating_sub(self.saved.offset)
        }
    }

    pub fn note(&mut self, stat: Stat) {
        (self.saved.size, self.saved.modified) = (stat.size, stat.modified);
    }

    pub fn differs_from(&self, stat: Stat) -> bool {
        (self.saved.size, self.saved.modified) != (stat.size, stat.modified)
    }

    /// Opens the file if need be, and checks that it still holds what was seen.
    pub fn check(&mut self, disk: &dyn Disk) -> io::Result<Health> {
        let was_open = self.content.is_some();
        let mut content = match self.content.take() {
            Some(content) => content,
            None => match disk.open(&self.saved.path) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Health::Moved),
                opened => Content::new(opened?, self.saved.compressed),
            },
        };
        let stat = content.handle().stat()?;
        if !was_open && !stat.id.is_like(self.saved.file) {
            return Ok(Health::Moved);
        }
        // Checking a compressed file means decoding it, so that is left until there is a reason.
        let trusted = self.saved.compressed
            && (!self.differs_from(stat) || (self.cursor.is_some() && stat.size > self.saved.size));
        if !trusted {
            content.forget();
            if !self.saved.fingerprint.is_continued_by(&mut content)? {
                return Ok(Health::Overwritten);
            }
        }
        self.saved.file = stat.id;
        self.note(stat);
        self.content = Some(content);
        Ok(Health::Intact)
    }

    /// Moves back to the last mark that the file still bears out, if there is one.
    pub fn fall_back(&mut self, disk: &dyn Disk) -> io::Result<bool> {
        let saved = &mut self.saved;
        let mut content = Content::new(disk.open(&saved.path)?, saved.compressed);
        let Some((offset, seen)) = saved.marks.last_intact(&saved.fingerprint, &mut content)? else { return Ok(false) };
        saved.fingerprint = seen;
        if offset < saved.offset {
            (saved.offset, saved.resume) = (offset, Resume::RecordStart);
        }
        Ok(true)
    }

    /// Puts the offset at the end of what the open file holds now.
    pub fn skip_to_end(&mut self) -> io::Result<()> {
        let Some(content) = &mut self.content else { return Err(io::ErrorKind::NotFound.into()) };
        self.saved.fingerprint = Fingerprint::of(content)?;
        self.saved.offset = self.saved.fingerprint.len();
        self.saved.resume = Cursor::resume_at(content, self.saved.offset)?;
        self.saved.drained_at = self.saved.compressed.then_some(self.saved.size);
        self.saved.whole = self.saved.whole.map(|_| (self.saved.size, self.saved.modified));
        self.cursor = None;
        Ok(())
    }

    /// The bytes read but not yet queued stay, in case no other file turns out to have them.
    pub fn lose(&mut self, overwritten: bool, now: Micros) {
        self.saved.loss = Some(Loss { noticed: now, overwritten, reported: self.unwanted || !self.saved.has_unread() });
        (self.content, self.held, self.touched) = (None, false, false);
    }

    pub fn as_lost(&self, now: Micros) -> Lost<'_> {
        let saved = &self.saved;
        Lost {
            path: &saved.path,
            family: &saved.family,
            file: saved.file,
            seen_bytes: saved.fingerprint.len(),
            first_modified: saved.first_modified.min(saved.found),
            last_modified: saved.modified,
            overwritten: saved.loss.is_some_and(|loss| loss.overwritten),
            noticed: saved.loss.map_or(now, |loss| loss.noticed),
        }
    }
}
