//! Checking every checksum, and repairing.

use serde::{Deserialize, Serialize};

use super::Queue;
use super::read::Walk;
use crate::error::{Error, Result};
use crate::log::scan::Step;
use crate::{Gap, GapCause};

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Report {
    pub segments: u64,
    /// These three count what is sound.
    pub frames: u64,
    pub records: u64,
    pub dead_letters: u64,
    /// Damage that no repair has seen yet.
    pub gaps: Vec<Gap>,
    /// Damage that a repair has set aside. Destinations still report it when they reach it.
    pub known_gaps: Vec<Gap>,
    /// What is wrong with the state database and the dead letters.
    pub problems: Vec<String>,
    /// What recovery mended, unaided or for this repair.
    pub mended: Vec<String>,
}

impl Report {
    pub fn is_ok(&self) -> bool {
        self.gaps.is_empty() && self.problems.is_empty()
    }
}

impl Queue {
    /// Reads every frame, every page of the database and every dead letter. The queue stays in use meanwhile.
    pub fn verify(&self) -> Result<Report> {
        self.settle()?;
        let mut report = self.verify_log(false)?;
        report.mended = self.recovery();
        let checked = self.store.lock().check();
        match checked.and_then(|()| self.check_letters()) {
            Ok((sound, lost)) => (report.dead_letters, report.problems) = (sound, lost),
            Err(error @ Error::Damaged { .. }) => report.problems.push(error.to_string()),
            Err(error) => return Err(error),
        }
        Ok(report)
    }

    /// Rebuilds the state if it is damaged, keeps a copy of each damaged segment, and accepts the gaps as known.
    pub fn repair(&self) -> Result<Report> {
        self.commit()?;
        let mut mended = self.recovery();
        let checked = self.store.lock().check();
        if checked.is_err() {
            self.settle()?;
            mended.extend(self.recovery());
        }
        let found = self.verify_log(true)?;
        self.update(|transaction| {
            transaction.head.known_damage.extend(found.gaps.iter().map(|gap| gap.range));
            Ok(())
        })?;
        mended.extend(self.accept_lost_letters()?);
        self.checkpoint()?;
        mended.extend(found.gaps.iter().map(|gap| format!("set aside a gap: {gap}")));
        Ok(Report { mended, ..self.verify()? })
    }

    fn verify_log(&self, keep_evidence: bool) -> Result<Report> {
        let (stats, known) = (self.stats(), self.view.lock().state.head.known_damage.clone());
        let mut report = Report { segments: stats.segments as u64, ..Report::default() };
        let mut walk = Walk::new(stats.start);
        while let Some(step) = walk.next(self)? {
            let gap = match step {
                Step::Frame(header) if header.start.offset >= stats.end.offset => break,
                Step::Frame(header) => match walk.body(&header)? {
                    Ok(body) => {
                        report.frames += 1;
                        report.records += body.spans.len() as u64;
                        continue;
                    }
                    Err(gap) => gap,
                },
                Step::Gap(gap) if gap.cause == GapCause::Evicted => continue,
                Step::Gap(gap) => gap,
            };
            if keep_evidence {
                walk.keep_evidence(self);
            }
            if known.contains(&gap.range) { &mut report.known_gaps } else { &mut report.gaps }.push(gap);
        }
        Ok(report)
    }
}
