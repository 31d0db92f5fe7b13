//! Starting trails for new files, unless they are copies of files that are followed already.

use std::io;
use std::path::PathBuf;

use super::candidate::{Candidate, Opened, Reason};
use super::{Checkpoint, Health, StartAt, Tracker, Trail, TrailId};
use crate::source::file::content::Packing;
use crate::source::file::disk::{FileId, Micros, Now};
use crate::source::file::identity::{Fingerprint, HEAD_BYTES, Kinship, copy_kinship, plain_name};
use crate::source::file::notice::Trouble;
use crate::source::file::select::Listing;
use crate::source::file::{HashMap, HashSet};

/// File times come from a clock that lags by up to a tick.
const CLOCK_TICK: Micros = 10_000;
/// Less than this may be a generation that happens to repeat an earlier one.
const BACKUP_BYTES: u64 = 256;
/// With how many files of other names a fresh file is compared.
const MAX_SUSPECTS: usize = 4;

/// Lookups for one scan's candidates.
struct Known {
    files: HashMap<FileId, TrailId>,
    families: HashMap<PathBuf, Vec<TrailId>>,
    /// The trails for which heirs have been looked for.
    lost: HashSet<TrailId>,
}

impl Known {
    fn relatives(&self, candidate: &Candidate) -> &[TrailId] {
        candidate.family.as_ref().and_then(|family| self.families.get(family)).map_or(&[], Vec::as_slice)
    }
}

impl Tracker {
    pub(super) fn adopt(&mut self, mut candidates: Vec<Candidate>, listing: &Listing, now: Now) {
        if candidates.is_empty() {
            return;
        }
        let mut known = self.known(&candidates);
        // Originals come before what may be their copies, and files before links to them.
        candidates.sort_by_cached_key(|Candidate { path, family, entry, stat, .. }| {
            (plain_name(path) != path, family.is_some(), entry.link.is_some(), stat.born(), path.clone())
        });
        for mut candidate in candidates {
            match self.judge(&mut candidate, &known, now) {
                Ok(Ok(trail)) => {
                    let (file, family) = (trail.saved.file, trail.saved.family.clone());
                    let id = self.start(trail, &candidate);
                    self.place(id, listing);
                    known.files.insert(file, id);
                    known.families.entry(family).or_default().push(id);
                }
                Ok(Err(reason)) => self.park(&candidate, reason),
                Err(error) if error.kind() == io::ErrorKind::NotFound => self.park(&candidate, Reason::Undecided),
                Err(error) => {
                    if candidate.entry.selected {
                        self.notices.failed(&candidate.path, &error);
                    }
                    self.mourn_unreadable(&candidate, &known);
                    let is_its_format = error.kind() == io::ErrorKind::Unsupported;
                    self.park(&candidate, if is_its_format { Reason::Unneeded } else { Reason::Unreadable });
                }
            }
        }
    }

    /// A compressor keeps a file's time, so a later one shows that a file lost while we were away had grown.
    fn mourn_unreadable(&mut self, generation: &Candidate, known: &Known) {
        let relatives = known.relatives(generation).iter().filter_map(|&id| self.trails.get(id));
        let last_seen = relatives.filter(|trail| trail.is_lost()).map(|trail| trail.saved.modified).max();
        if self.first_scan && last_seen.is_some_and(|seen| generation.stat.modified > seen) {
            self.notices.tell(
                Trouble::Gap,
                &generation.path,
                "it holds lines that have not shipped, and can't be read",
            );
        }
    }

    fn known(&self, candidates: &[Candidate]) -> Known {
        let wanted = candidates.iter().filter_map(|candidate| Some((candidate.family.clone()?, Vec::new())));
        let mut families: HashMap<_, _> = wanted.collect();
        for (id, trail) in self.trails.iter() {
            families.get_mut(&trail.saved.family).into_iter().for_each(|members| members.push(id));
        }
        Known { files: self.by_file(), families, lost: self.trails.ids_where(Trail::is_lost).into_iter().collect() }
    }

    /// The trail to start, or why there is none.
    fn judge(&mut self, candidate: &mut Candidate, known: &Known, now: Now) -> io::Result<Result<Trail, Reason>> {
        let policy = self.rules.policy;
        if let Some(&id) = known.files.get(&candidate.stat.id).filter(|&&id| Some(id) != candidate.blank) {
            return Ok(Err(Reason::AliasOf(id, candidate.stat.id)));
        }
        if self.rules.selection.own_files.contains(&candidate.stat.id) {
            return Err(io::Error::other("it is shipq's own output"));
        }
        let starts_at_end = self.first_start && policy.start_at == StartAt::End;
        if candidate.waiting {
            return Ok(Err(Reason::Undecided));
        } else if policy.max_age.is_some_and(|age| now.wall - candidate.stat.modified > age) && !starts_at_end {
            return Ok(Err(Reason::Unneeded));
        }
        let compared_size = candidate.stat.size;
        let mut opened = self.open(candidate)?;
        // It has grown since heirs were looked for, and may be one now.
        let is_homeless = |&id: &TrailId| self.trails.get(id).is_some_and(|trail| trail.is_lost() || trail.held);
        if candidate.stat.size != compared_size && known.relatives(candidate).iter().any(is_homeless) {
            return Ok(Err(Reason::Undecided));
        }
        let is_empty = opened.head.is_empty();
        if let Some(flaw) = opened.content.flaw().filter(|_| is_empty) {
            return match candidate.sighting(&opened.content).is_settled(now.wall) {
                true => Err(io::Error::other(flaw)),
                false => Ok(Err(Reason::Undecided)),
            };
        }
        let is_named_compressed = plain_name(&candidate.path) != candidate.path;
        let is_live = candidate.entry.selected
            && candidate.family.is_none()
            && !is_named_compressed
            && !opened.content.is_compressed();
        if is_empty && (candidate.blank.is_some() || !is_live) {
            return Ok(Err(Reason::Unneeded));
        }
        if !is_empty
            && !starts_at_end
            && let Some(reason) = self.find_original(candidate, &mut opened, known, now)?
        {
            return Ok(Err(reason));
        }
        let bystander = !candidate.entry.selected && candidate.blank.is_none() && !self.was_missed(candidate, known);
        if !candidate.entry.selected && is_named_compressed && (bystander || !opened.content.is_compressed()) {
            return Ok(Err(Reason::Unneeded));
        }
        let is_past = !bystander && self.was_shipped_plain(candidate, &opened);
        if is_past {
            let reason = "it was compressed before its format could be read, so its lines count as shipped";
            self.notices.skipped(&candidate.path, reason);
        }
        let mut trail = self.new_trail(candidate, opened, known, now);
        trail.saved.bystander = bystander;
        if (starts_at_end || is_past) && !bystander && !is_empty {
            trail.skip_to_end()?;
        }
        Ok(Ok(trail))
    }

    /// Whether it is an archive that the last run could not decode, and so kept no trail in after reading the original.
    fn was_shipped_plain(&self, candidate: &Candidate, opened: &Opened) -> bool {
        let plain = plain_name(&candidate.path);
        self.first_scan
            && self.only_gzip_until.is_some_and(|until| candidate.stat.modified <= until)
            && opened.content.packing().is_some_and(|packing| packing != Packing::Gzip)
            && (candidate.family.is_some() || (plain != candidate.path && self.rules.selection.selects(plain)))
    }

    /// Whether it is a generation that came and went unseen, which is read although no glob selects it.
    fn was_missed(&self, candidate: &Candidate, known: &Known) -> bool {
        let relatives = known.relatives(candidate).iter().filter_map(|&id| self.trails.get(id));
        // A name that is excluded outright needs proof that the live file was rotated.
        let needs_proof = !self.rules.selection.allows(&candidate.path);
        let mut witnesses = relatives.filter(|trail| !trail.saved.bystander && (trail.rotated || !needs_proof));
        !self.rules.policy.whole_files
            && !self.first_start
            && witnesses.any(|trail| candidate.stat.modified >= trail.saved.found - CLOCK_TICK)
    }

    fn new_trail(&self, candidate: &Candidate, Opened { content, head }: Opened, known: &Known, now: Now) -> Trail {
        let Candidate { path, entry, stat, family, .. } = candidate;
        let relative = || known.relatives(candidate).iter().find_map(|&id| self.trails.get(id));
        let (name, family, found) = match candidate.blank.map(|id| &self.trails[id].saved) {
            Some(blank) => (&blank.name, &blank.family, blank.found),
            None if entry.selected => (entry.link.as_ref().unwrap_or(path), family.as_ref().unwrap_or(path), now.wall),
            None => {
                let family = family.as_ref().unwrap_or(path);
                (relative().map_or(family, |relative| &relative.saved.name), family, now.wall)
            }
        };
        let saved = Checkpoint {
            name: name.clone(),
            path: path.clone(),
            family: family.clone(),
            file: stat.id,
            compressed: content.is_compressed(),
            size: stat.size,
            modified: stat.modified,
            first_modified: stat.modified,
            found,
            fingerprint: head,
            whole: self.rules.policy.whole_files.then_some((stat.size, stat.modified)),
            ..Checkpoint::default()
        };
        Trail { saved, content: Some(content), grew_at: now.steady, ..Trail::default() }
    }

    fn start(&mut self, trail: Trail, candidate: &Candidate) -> TrailId {
        candidate.blank.and_then(|blank| self.trails.remove(blank));
        self.parked.remove(&candidate.path);
        let id = self.trails.add(trail);
        self.trails.used(id, self.max_open);
        self.woken.push(id);
        id
    }

    /// Looks among the followed files for one that holds everything the candidate does.
    fn find_original(
        &mut self,
        candidate: &Candidate,
        opened: &mut Opened,
        known: &Known,
        now: Now,
    ) -> io::Result<Option<Reason>> {
        let is_settled = candidate.sighting(&opened.content).is_settled(now.wall);
        let mut originals = known.relatives(candidate).to_vec();
        if !is_settled {
            let alike = |trail: &Trail| !trail.is_blank() && trail.saved.fingerprint.agrees_with(&opened.head);
            originals.extend(self.trails.open().filter(|(_, trail)| alike(trail)).map(|(id, _)| id).take(MAX_SUSPECTS));
        }
        let mut whole = None;
        for id in originals {
            let Some(trail) = self.trails.get(id).filter(|_| !known.lost.contains(&id)) else { continue };
            if trail.is_lost() {
                return Ok(Some(Reason::Undecided));
            }
            let (saved, file, kinship) = (&trail.saved, trail.saved.file, kinship(candidate, opened, trail, now));
            if kinship == Kinship::None || !saved.fingerprint.agrees_with(&opened.head) {
                continue;
            }
            if trail.is_blank() {
                let size =
                    trail.content.as_ref().and_then(|content| content.handle().stat().ok()).map(|stat| stat.size);
                // It has got its first bytes since it was looked at.
                if size > Some(0) && Some(id) != candidate.blank && !self.is_parked_for_good(&saved.path) {
                    return Ok(Some(Reason::Undecided));
                }
                continue;
            }
            // Decoding a compressed file again each time it grows would take for ever.
            if opened.content.is_compressed() && !is_settled {
                return Ok(Some(Reason::Undecided));
            }
            let whole = match &mut whole {
                Some(whole) => whole,
                unknown => unknown.insert(Fingerprint::of(&mut opened.content)?),
            };
            match (self.contains(id, whole, now)?, kinship) {
                (Some(false), _) => {}
                (Some(true), Kinship::Copy) => {
                    // So that the truncation is seen even if the file then starts as it did before.
                    if whole.len() > self.trails[id].saved.fingerprint.len() {
                        self.trails[id].saved.fingerprint = whole.clone();
                    }
                    return Ok(Some(Reason::CopyOf(id, file)));
                }
                _ => return Ok(Some(Reason::Undecided)),
            }
        }
        Ok(None)
    }

    /// None if the trail's file has just moved or been truncated, which the next scan sorts out.
    fn contains(&mut self, id: TrailId, copy: &Fingerprint, now: Now) -> io::Result<Option<bool>> {
        let before = self.check(id, now);
        let contains = self.trails[id].content.as_mut().map(|content| copy.is_continued_by(content)).transpose()?;
        let is_intact = before == Some(Health::Intact) && self.check(id, now) == Some(Health::Intact);
        self.trails.used(id, self.max_open);
        self.woken.push(id);
        Ok(if before.is_none() { Some(false) } else { contains.filter(|_| is_intact) })
    }
}

fn kinship(candidate: &Candidate, opened: &Opened, original: &Trail, now: Now) -> Kinship {
    let saved = &original.saved;
    // A backup stays one after its original has been rotated. It takes more to hold back a file that a glob selects.
    let is_long_enough = match candidate.entry.selected {
        true => opened.head.len() >= HEAD_BYTES && candidate.stat.id.born >= saved.file.born,
        false => opened.head.len() >= BACKUP_BYTES,
    };
    if !original.is_blank() && is_long_enough && candidate.family.as_ref() == Some(&saved.family) {
        return Kinship::Copy;
    }
    let path = (!original.held).then_some(saved.path.as_path());
    copy_kinship(&candidate.sighting(&opened.content), path, saved.file, &saved.family, now.wall)
}
