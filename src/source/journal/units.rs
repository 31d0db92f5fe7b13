//! Which entries belong to the listed units.
//!
//! journalctl's `--unit` isn't used: it expands patterns once, at its start, and shows nothing of the entries that
//! it skips, so the cursor couldn't pass them.

use std::path::Path;

use globset::{Glob, GlobSet};
use serde::Deserialize;

use super::export::Entry;

const UNIT_TYPES: [&str; 11] =
    ["service", "socket", "device", "mount", "automount", "swap", "target", "path", "timer", "slice", "scope"];

/// Unit names or glob patterns. A name without a type is a service.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(try_from = "Vec<String>")]
pub struct Units(GlobSet);

impl TryFrom<Vec<String>> for Units {
    type Error = globset::Error;

    fn try_from(names: Vec<String>) -> Result<Self, Self::Error> {
        let mut set = GlobSet::builder();
        for name in names {
            // In a unit's name, a backslash stands for itself: `dev-disk-by\x2duuid`.
            let name = name.replace('\\', r"\\");
            set.add(Glob::new(&name)?);
            if !name.rsplit_once('.').is_some_and(|(_, suffix)| UNIT_TYPES.contains(&suffix)) {
                set.add(Glob::new(&format!("{name}.service"))?);
            }
        }
        set.build().map(Self)
    }
}

impl Units {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// As with `journalctl --unit`: what the unit wrote, and what systemd or root wrote about it.
    pub fn matches(&self, entry: &Entry) -> bool {
        entry.fields().any(|(name, value)| {
            let names_unit = match name {
                b"_SYSTEMD_UNIT" | b"_SYSTEMD_USER_UNIT" | b"_SYSTEMD_SLICE" => true,
                b"UNIT" => entry.get("_PID") == Some(b"1"),
                b"USER_UNIT" => entry.get("_COMM") == Some(b"systemd"),
                b"COREDUMP_UNIT" | b"OBJECT_SYSTEMD_UNIT" => entry.get("_UID") == Some(b"0"),
                _ => false,
            };
            names_unit && str::from_utf8(value).is_ok_and(|unit| self.0.is_match(Path::new(unit)))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::super::export::tests::entry;
    use super::*;

    #[test]
    fn names_and_patterns_select_as_journalctl_does() {
        let units = Units::try_from(["nginx", "app@*", r"a\x2db.mount"].map(String::from).to_vec()).unwrap();
        let own = |unit: &str| units.matches(&entry(&[("_SYSTEMD_UNIT", unit.as_bytes())]));
        assert!(own("nginx.service") && own("app@2.service") && own(r"a\x2db.mount"));
        assert!(!own("nginx.socket") && !own("nginx2.service"));
        let about = |pid: &[u8]| units.matches(&entry(&[("UNIT", b"nginx.service"), ("_PID", pid)]));
        assert!(about(b"1") && !about(b"4242"));
        let for_user = |program: &[u8]| units.matches(&entry(&[("USER_UNIT", b"app@2.service"), ("_COMM", program)]));
        assert!(for_user(b"systemd") && !for_user(b"logger"));
    }
}
