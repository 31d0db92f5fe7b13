//! Where a restarted journalctl stands, compared with the saved cursor.
//!
//! Reading resumes with `--cursor`, at the saved entry itself. `--after-cursor` would skip whichever entry comes first,
//! even when the saved one has been vacuumed.

/// What the first entry after a restart is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Resumed {
    /// The saved entry, which is queued already.
    AtSaved,
    /// The saved entry is gone, but this one came right after it.
    AtNext,
    /// Entries are gone; how many, if they were numbered in one sequence.
    AfterGap(Option<u64>),
}

pub fn resumed(saved: &str, first: &str) -> Resumed {
    // Boot, times and hash. Sequence numbers change when journald moves entries from /run to /var.
    if ["b=", "m=", "t=", "x="].iter().all(|key| part(saved, key) == part(first, key)) {
        return Resumed::AtSaved;
    }
    let distance = || sequence_number(first)?.checked_sub(sequence_number(saved)?)?.checked_sub(1);
    match distance().filter(|_| part(saved, "s=") == part(first, "s=")) {
        Some(0) => Resumed::AtNext,
        missing => Resumed::AfterGap(missing),
    }
}

/// Whether `entry` has neither a boot nor a numbering in common with `saved`, and is earlier by the clock.
pub fn is_earlier_stranger(entry: &str, saved: &str) -> bool {
    let earlier = number(entry, "t=").zip(number(saved, "t=")).is_some_and(|(entry, saved)| entry < saved);
    earlier && ["b=", "s="].iter().all(|key| part(entry, key) != part(saved, key))
}

pub fn sequence_number(cursor: &str) -> Option<u64> {
    number(cursor, "i=")
}

fn number(cursor: &str, key: &str) -> Option<u64> {
    u64::from_str_radix(part(cursor, key)?, 16).ok()
}

fn part<'a>(cursor: &'a str, key: &str) -> Option<&'a str> {
    cursor.split(';').find_map(|part| part.strip_prefix(key))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_entry_tells_whether_anything_is_missing() {
        let first = |first| resumed("s=aa;i=f;b=bb;m=1;t=1;x=1", first);
        assert_eq!(first("s=aa;i=f;b=bb;m=1;t=1;x=1"), Resumed::AtSaved);
        assert_eq!(first("s=cc;i=2;b=bb;m=1;t=1;x=1"), Resumed::AtSaved);
        assert_eq!(first("s=aa;i=10;b=bb;m=2;t=2;x=2"), Resumed::AtNext);
        assert_eq!(first("s=aa;i=1a;b=bb;m=2;t=2;x=2"), Resumed::AfterGap(Some(10)));
        assert_eq!(first("s=cc;i=10;b=bb;m=2;t=2;x=2"), Resumed::AfterGap(None));
    }
}
