//! What the names of files say about rotation and order.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex::bytes::Regex;

/// The path without the ending that a compressor gives it.
pub fn plain_name(path: &Path) -> &Path {
    let bytes = path.as_os_str().as_bytes();
    let endings = [".gz", ".zst", ".bz2", ".xz", ".lz4", ".zip"];
    Path::new(OsStr::from_bytes(
        endings.iter().find_map(|ending| bytes.strip_suffix(ending.as_bytes())).unwrap_or(bytes),
    ))
}

/// The live files that `path` could be a rotated generation of, likeliest first.
///
/// `app.log.1`, `app.log-20270102.gz`, `app.log.old`, `app.2.log` and `app-2027-01-02.log` all give `app.log`.
pub fn rotation_bases(path: &Path) -> Vec<PathBuf> {
    static SUFFIX: LazyLock<Regex> = LazyLock::new(|| pattern(r"^[._-](?:[0-9][0-9._:TZ+-]*|old)$"));
    static INFIX: LazyLock<Regex> = LazyLock::new(|| {
        pattern(r"^(.+?)(?:\.[0-9]{1,3}|[._-][0-9]{4}-?[0-9]{2}-?[0-9]{2}[0-9._:TZ+-]*)(\.[A-Za-z]+)$")
    });
    let plain = plain_name(path);
    let name = plain.file_name().unwrap_or_default().as_bytes();
    let named = |name: &[u8]| path.with_file_name(OsStr::from_bytes(name));
    let mut bases = Vec::new();
    if name.last().is_some_and(|&last| last.is_ascii_digit() || b"Zd".contains(&last)) {
        let cuts = (1..name.len()).filter(|&cut| b"._-".contains(&name[cut]) && SUFFIX.is_match(&name[cut..]));
        bases.extend(cuts.map(|cut| named(&name[..cut])));
    }
    if INFIX.is_match(name) {
        bases.push(named(&INFIX.replace(name, &b"$1$2"[..])));
    }
    if plain.as_os_str().len() < path.as_os_str().len() {
        bases.push(plain.to_owned());
    }
    bases
}

fn pattern(text: &str) -> Regex {
    regex::bytes::RegexBuilder::new(text).unicode(false).build().expect("a valid pattern")
}

/// A key that sorts paths by name, with runs of digits as numbers: `app-9.log` comes before `app-10.log`.
pub fn natural_key(path: &Path) -> Vec<u8> {
    let mut key = Vec::new();
    for run in plain_name(path).as_os_str().as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit()) {
        if run[0].is_ascii_digit() {
            let digits = &run[run.iter().take_while(|&&digit| digit == b'0').count()..];
            key.extend([b'0', digits.len() as u8]);
            key.extend(digits);
        } else {
            key.extend(run);
        }
    }
    key
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rotated_names_lead_back_to_the_live_file() {
        let names = "app.log.1 app.log.12.gz app.log-20270102 app.log-20270102-1798888888.gz app.log.old app.log.gz \
                     app.log.2027-01-02_10 app.2.log app-2027-01-02.log app-2027-01-02T10-11-12.123.log.gz";
        for name in names.split(' ') {
            assert!(rotation_bases(&Path::new("/l").join(name)).contains(&"/l/app.log".into()), "{name}");
        }
        assert!(rotation_bases(Path::new("/l/0.log.20270102-101112")).contains(&"/l/0.log".into()));
        assert!(rotation_bases(Path::new("/l/worker-1.3")).contains(&"/l/worker-1".into()));
    }

    #[test]
    fn other_live_files_are_not_taken_for_generations() {
        for name in ["app.log", "app-2.log", "app.log.debug", "app.log.bak", "app.error.log"] {
            assert_eq!(rotation_bases(Path::new(name)), Vec::<PathBuf>::new(), "{name}");
        }
    }

    #[test]
    fn numbers_in_names_sort_as_numbers() {
        let sorted = ["a-2.log", "a-09.log.gz", "a-10.log", "a-2027-01-02.log", "a-2027-01-10.log", "b-1.log"];
        assert!(sorted.is_sorted_by_key(|name| natural_key(Path::new(name))));
    }
}
