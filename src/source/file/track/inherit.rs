//! Giving each trail that has lost its file to the file that carries it on.

use std::cmp::Reverse;
use std::io;
use std::path::Path;

use super::candidate::{Candidate, Opened};
use super::{Tracker, Trail, TrailId};
use crate::source::file::HashSet;
use crate::source::file::disk::{Now, SECOND};
use crate::source::file::frame::Resume;
use crate::source::file::identity::{Claim, Likeness, Sighting, Strength, claim};
use crate::source::file::read::LINGER;
use crate::source::file::select::Listing;

/// How many files that aren't selected or named like generations are searched for a copy.
const MAX_NEIGHBOURS: usize = 256;
/// How many heirs stay open between the comparison and the first read.
const KEPT_OPEN: usize = 16;

struct Bid {
    strength: Strength,
    candidate: usize,
    trail: TrailId,
    likeness: Likeness,
    compressed: bool,
    /// The trail can move now.
    ready: bool,
}

impl Tracker {
    /// Takes the heirs out of `candidates`, and marks those that may yet be heirs.
    pub(super) fn inherit(&mut self, candidates: &mut Vec<Candidate>, listing: &Listing, now: Now) {
        let homeless =
            self.trails.ids_where(|trail| (trail.is_lost() || trail.held) && !trail.saved.fingerprint.is_empty());
        if homeless.is_empty() {
            return;
        }
        let to_judge = candidates.len();
        candidates.extend(self.neighbours(&homeless, candidates, listing, now));
        let followed = if candidates.is_empty() { Default::default() } else { self.by_file() };
        let mut bids = Vec::new();
        for (index, candidate) in candidates.iter_mut().enumerate() {
            if candidate.stat.size > 0 && (candidate.blank.is_some() || !followed.contains_key(&candidate.stat.id)) {
                // The next step reports what can't be read.
                let failed = self.bid(index, candidate, &homeless, &mut bids, now);
                candidate.waiting |= failed.is_err_and(|error| error.kind() == io::ErrorKind::NotFound);
            }
        }
        bids.sort_by_key(|bid| {
            let candidate = &candidates[bid.candidate];
            (Reverse(bid.strength), candidate.stat.modified, bid.compressed, &candidate.path)
        });
        let (mut heirs, mut settled, mut deferred) = (HashSet::default(), HashSet::default(), HashSet::default());
        for bid in bids {
            let candidate = &mut candidates[bid.candidate];
            if heirs.contains(&candidate.stat.id) {
                continue;
            }
            // In the middle of a rotation, a better heir may be missing from the listing.
            let is_doubtful = !bid.strength.is_proof() && self.is_stale(listing, &candidate.path);
            if deferred.contains(&bid.trail) || candidate.waiting || !bid.ready || is_doubtful {
                deferred.insert(bid.trail);
                candidate.waiting |= !settled.contains(&bid.trail);
            } else if settled.insert(bid.trail) {
                heirs.insert(candidate.stat.id);
                self.hand_over(bid, candidate, listing);
            }
        }
        candidates.truncate(to_judge);
        candidates.retain(|candidate| !heirs.contains(&candidate.stat.id));
    }

    /// Other files beside a trail that was lost just now: a rotator can choose any name.
    fn neighbours(&self, homeless: &[TrailId], known: &[Candidate], listing: &Listing, now: Now) -> Vec<Candidate> {
        let is_recent = |trail: &&Trail| trail.saved.loss.is_none_or(|loss| now.wall - loss.noticed < 2 * SECOND);
        let recent: Vec<_> =
            homeless.iter().map(|&id| &self.trails[id]).filter(is_recent).map(|trail| &trail.saved).collect();
        let folders: HashSet<_> = recent.iter().map(|saved| saved.path.parent()).collect();
        let known: HashSet<&Path> = known.iter().map(|candidate| candidate.path.as_path()).collect();
        let is_free =
            |path: &Path| !known.contains(path) && self.trail_at(path).is_none() && !self.parked.contains_key(path);
        let beside = listing.files.iter().filter(|(path, _)| folders.contains(&path.parent()) && is_free(path));
        let mut neighbours: Vec<_> = beside.filter_map(|(path, entry)| self.candidate(path, entry)).collect();
        neighbours.sort_by_key(|neighbour| Reverse(neighbour.stat.modified));
        neighbours.truncate(MAX_NEIGHBOURS);
        neighbours
    }

    fn bid(
        &self,
        index: usize,
        candidate: &mut Candidate,
        homeless: &[TrailId],
        bids: &mut Vec<Bid>,
        now: Now,
    ) -> io::Result<()> {
        let Opened { mut content, head } = self.open(candidate)?;
        let earlier_bids = bids.len();
        for &id in
            homeless.iter().filter(|&&id| !head.is_empty() && self.trails[id].saved.fingerprint.agrees_with(&head))
        {
            let trail = &self.trails[id];
            let likeness = trail.saved.fingerprint.likeness(&mut content)?;
            let has_writer = likeness != Likeness::Different && content.handle().has_writer() == Some(true);
            let sighting = Sighting { has_writer, ..candidate.sighting(&content) };
            match claim(&trail.as_lost(now.wall), &sighting, &likeness, now.wall) {
                Claim::No => {}
                Claim::Wait => candidate.waiting = true,
                Claim::Yes(strength) => {
                    let (compressed, ready) = (
                        content.is_compressed(),
                        can_let_go(trail, candidate, content.is_compressed(), &likeness, now),
                    );
                    bids.push(Bid { strength, candidate: index, trail: id, likeness, compressed, ready });
                }
            }
        }
        if bids.len() > earlier_bids && earlier_bids < KEPT_OPEN {
            candidate.opened = Some(Box::new(Opened { content, head }));
        }
        Ok(())
    }

    fn hand_over(&mut self, bid: Bid, heir: &mut Candidate, listing: &Listing) {
        heir.blank.and_then(|blank| self.trails.remove(blank));
        self.parked.remove(&heir.path);
        let trail = &mut self.trails[bid.trail];
        let saved = &mut trail.saved;
        if let Likeness::Shorter(fingerprint) = bid.likeness {
            // Its own offsets can't tell what the lost file had beyond it.
            if saved.offset >= fingerprint.len() {
                (saved.offset, saved.resume) = (fingerprint.len(), Resume::RecordStart);
            }
            saved.fingerprint = fingerprint;
        }
        (saved.path, saved.file, saved.compressed) = (heir.path.clone(), heir.stat.id, bid.compressed);
        (saved.loss, saved.drained_at, saved.damaged) = (None, None, false);
        trail.note(heir.stat);
        (trail.content, trail.cursor) = (heir.opened.take().map(|opened| opened.content), None);
        (trail.held, trail.touched) = (false, true);
        self.trails.changed(bid.trail);
        self.trails.used(bid.trail, self.max_open);
        self.place(bid.trail, listing);
        self.woken.push(bid.trail);
    }
}

/// A deleted file that is still open may have, or yet get, bytes that its heir lacks. It is drained first.
fn can_let_go(trail: &Trail, heir: &Candidate, compressed: bool, likeness: &Likeness, now: Now) -> bool {
    let Some(held) = trail.content.as_ref().filter(|_| heir.stat.id != trail.saved.file) else { return true };
    let is_still = held.handle().has_writer() == Some(false) || now.steady - trail.grew_at >= LINGER;
    let covered = if compressed { trail.saved.fingerprint.len() } else { heir.stat.size };
    is_still && *likeness == Likeness::Continues && held.handle().stat().is_ok_and(|stat| stat.size <= covered)
}
