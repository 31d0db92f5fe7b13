//! Values with a spelling of their own: sizes, durations, paths, names and secrets.

use std::fmt;
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context as _, bail};
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer};

use super::read::ANCHORED;
use super::shapes::pair;
use crate::string_type::brief;

/// A number of bytes, such as `256MiB` or `10 MB`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(extend("type" = ["string", "integer"]))]
pub struct Size(pub u64);

impl Size {
    pub const fn mib(count: u64) -> Self {
        Self(count << 20)
    }
}

impl TryFrom<String> for Size {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        match text.parse::<bytesize::ByteSize>() {
            Ok(size) if size.as_u64() > 0 => Ok(Self(size.as_u64())),
            _ => Err("expected a size above 0, such as 512KiB, 256MiB or 8GiB"),
        }
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        bytesize::ByteSize(self.0).fmt(f)
    }
}

/// A length of time, such as `500ms` or `7d`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(extend("type" = ["string", "integer"]))]
pub struct Interval(pub Duration);

impl Interval {
    /// Low enough that adding one to a clock reading, in microseconds, cannot overflow.
    const MAX: Duration = Duration::from_secs(1000 * 366 * 86_400);

    pub const fn secs(count: u64) -> Self {
        Self(Duration::from_secs(count))
    }

    pub const fn millis(count: u64) -> Self {
        Self(Duration::from_millis(count))
    }

    pub fn micros(self) -> i64 {
        self.0.as_micros() as i64
    }
}

impl std::str::FromStr for Interval {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        // The library reads `M` as months, where people mean minutes as often as not.
        if text.trim_end().ends_with('M') {
            return Err("`M` could mean minutes or months; write `m` or `months`");
        }
        match humantime::parse_duration(&text.trim().to_lowercase()) {
            Ok(duration) if duration <= Self::MAX => Ok(Self(duration)),
            Ok(_) => Err("a duration can be at most 1000 years"),
            Err(_) => Err("expected a duration with a unit, such as 500ms, 30s, 5m, 24h or 7d"),
        }
    }
}

impl TryFrom<String> for Interval {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl fmt::Display for Interval {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        humantime::format_duration(self.0).fmt(f)
    }
}

/// Linux opens no longer path, and the error would quote all of it.
const MAX_PATH_BYTES: usize = 4096;

/// A glob, template or URL that starts at the config file's folder if it is a relative path.
#[derive(Debug, Clone, PartialEq, Eq, JsonSchema)]
#[schemars(with = "String", inline)]
pub struct Anchored {
    /// Kept apart from the text, because a `[` or `{` in a folder's name is not syntax.
    pub base: PathBuf,
    pub text: String,
}

impl Anchored {
    pub fn to_path(&self) -> PathBuf {
        self.base.join(&self.text).components().collect()
    }
}

impl<'de> Deserialize<'de> for Anchored {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (base, text): (PathBuf, String) = pair(deserializer, ANCHORED)?;
        if text.is_empty() {
            return Err(serde::de::Error::custom("the path is empty"));
        }
        if text.len() > MAX_PATH_BYTES {
            return Err(serde::de::Error::custom(format!("the path is longer than {MAX_PATH_BYTES} bytes")));
        }
        Ok(Self { base, text })
    }
}

/// A path. A relative one starts at the config file's folder.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(from = "Anchored")]
pub struct LocalPath(pub PathBuf);

impl From<Anchored> for LocalPath {
    fn from(path: Anchored) -> Self {
        Self(path.to_path())
    }
}

impl Deref for LocalPath {
    type Target = Path;

    fn deref(&self) -> &Path {
        &self.0
    }
}

impl AsRef<Path> for LocalPath {
    fn as_ref(&self) -> &Path {
        &self.0
    }
}

/// The name of a task, source or destination. It keys stored state and becomes part of paths.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct Name(String);

impl TryFrom<String> for Name {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        let allowed = |c: char| c.is_alphanumeric() || "_-.".contains(c);
        if name.is_empty() || name.len() > 100 || name.starts_with(['.', '-']) || !name.chars().all(allowed) {
            return Err(format!(
                "`{}` is not a valid name: use up to 100 letters, digits, `_`, `-` and `.`, the last two not first",
                brief(&name).escape_debug()
            ));
        }
        Ok(Self(name))
    }
}

impl AsRef<str> for Name {
    fn as_ref(&self) -> &str {
        &self.0
    }
}

impl Deref for Name {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// A password, token or key. It is never printed.
#[derive(Clone, PartialEq, Eq, Deserialize, JsonSchema)]
pub struct Secret(String);

impl Secret {
    pub fn new(text: impl Into<String>) -> Self {
        Self(text.into())
    }

    pub fn expose(&self) -> &str {
        &self.0
    }

    /// The secret given as the option `name`, or in the file that `name_file` names.
    pub fn resolve(name: &str, inline: Option<&Secret>, file: Option<&LocalPath>) -> anyhow::Result<Option<Secret>> {
        match (inline, file) {
            (Some(_), Some(_)) => bail!("set `{name}` or `{name}_file`, not both"),
            (inline, None) => Ok(inline.cloned()),
            (None, Some(path)) => {
                let bytes =
                    std::fs::read(path).with_context(|| format!("cannot read {name}_file {}", path.display()))?;
                let text = encoding_rs::UTF_8.decode(&bytes).0;
                Ok(Some(Self(text.trim_end_matches(['\r', '\n']).to_owned())))
            }
        }
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("(secret)")
    }
}
