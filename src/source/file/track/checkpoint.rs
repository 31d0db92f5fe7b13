//! What is stored with the queue: a checkpoint for each trail, and the rules that found the files.

use std::path::PathBuf;

use anyhow::{Context as _, Result, ensure};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::source::file::disk::{FileId, Micros};
use crate::source::file::frame::Resume;
use crate::source::file::identity::{Fingerprint, Marks};
use crate::source::file::select::{Glob, GlobText, Selection};

const VERSION: u8 = 1;
pub const RULES_KEY: &[u8] = b"file-rules";
/// Follows the stored rules. A source that stored none skipped zstd and bzip2 files.
const READS_ALL_PACKINGS: u8 = 1;
const TRAIL_PREFIX: &[u8] = b"file/";

pub type TrailId = u64;

pub fn trail_key(id: TrailId) -> Vec<u8> {
    [TRAIL_PREFIX, &id.to_be_bytes()].concat()
}

pub fn trail_id(key: &[u8]) -> Option<TrailId> {
    Some(TrailId::from_be_bytes(key.strip_prefix(TRAIL_PREFIX)?.try_into().ok()?))
}

pub fn encode(value: &impl Serialize) -> Vec<u8> {
    let encoded = bincode::serde::encode_to_vec((VERSION, value), bincode::config::standard());
    // Thousands can wait for one commit, so they keep no spare capacity.
    encoded.expect("plain data always encodes").into_boxed_slice().into()
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    decode_start(bytes).map(|(value, _)| value)
}

/// A value, and the bytes after it.
fn decode_start<T: DeserializeOwned>(bytes: &[u8]) -> Result<(T, &[u8])> {
    ensure!(bytes.first() == Some(&VERSION), "the stored file positions are from another version of shipq");
    let decoded = bincode::serde::decode_from_slice(&bytes[1..], bincode::config::standard());
    let (value, len) = decoded.context("a stored file position is damaged")?;
    Ok((value, &bytes[1 + len..]))
}

/// How far one run of content has been queued, and how to know it again.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Checkpoint {
    /// The selected path under which it was found. Its records keep this `_path` through rotation.
    #[serde(with = "path_bytes")]
    pub name: PathBuf,
    /// Where the file is now.
    #[serde(with = "path_bytes")]
    pub path: PathBuf,
    /// The live file of which it is a generation, or itself.
    #[serde(with = "path_bytes")]
    pub family: PathBuf,
    pub file: FileId,
    pub compressed: bool,
    /// The stored size and the modification time when last looked at.
    pub size: u64,
    pub modified: Micros,
    pub first_modified: Micros,
    pub found: Micros,
    /// Covers at least the bytes before `offset`.
    pub fingerprint: Fingerprint,
    /// Everything before it is in the queue.
    pub offset: u64,
    pub resume: Resume,
    /// A compressed file was queued to its end when it had this stored size.
    pub drained_at: Option<u64>,
    /// That end came too early.
    pub damaged: bool,
    /// With `whole_files`, the size and modification time of what `offset` counts.
    pub whole: Option<(u64, Micros)>,
    /// An old generation that was never selected. It is followed only so that it isn't later taken for a new one.
    pub bystander: bool,
    pub loss: Option<Loss>,
    /// Stored after the rest, if there are any.
    #[serde(skip)]
    pub marks: Marks,
}

impl Checkpoint {
    pub fn encode(&self) -> Vec<u8> {
        if self.marks.is_empty() { encode(self) } else { [encode(self), encode(&self.marks)].concat() }
    }

    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let (saved, rest) = decode_start(bytes)?;
        Ok(if rest.is_empty() { saved } else { Self { marks: decode(rest)?, ..saved } })
    }

    pub fn has_unread(&self) -> bool {
        match self.whole {
            _ if self.bystander => false,
            Some(sent) if sent != (self.size, self.modified) => true,
            _ if self.compressed => self.drained_at != Some(self.size),
            _ => self.offset < self.size,
        }
    }
}

/// No file is known to hold the trail. It is kept for a while, since a copy may turn up.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Loss {
    pub noticed: Micros,
    /// The file is still there, with other content.
    pub overwritten: bool,
    /// Any unread bytes have been reported as a gap.
    pub reported: bool,
}

/// Where to start in the files that are there at the very first start.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum StartAt {
    #[default]
    Beginning,
    End,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Order {
    /// All files take turns.
    #[default]
    Parallel,
    /// One file at a time, in the order of their names.
    Name,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Compression {
    /// Plain, gzip, zstd and bzip2 files are told apart by their first bytes.
    #[default]
    Auto,
    /// Files that aren't gzip are skipped.
    Gzip,
    None,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Policy {
    pub max_age: Option<Micros>,
    pub start_at: StartAt,
    pub order: Order,
    pub compression: Compression,
    pub whole_files: bool,
    /// The folders are a container's, so links in them can't be trusted.
    pub confined: bool,
}

/// What a source follows.
#[derive(Debug, Clone, Default)]
pub struct Rules {
    pub selection: Selection,
    pub policy: Policy,
}

/// [`Rules`] as stored, so that `qctl` can find the same files with no config.
#[derive(Serialize, Deserialize)]
struct StoredRules {
    globs: [Vec<GlobText>; 3],
    patterns: [Option<String>; 2],
    folders: [Vec<std::ffi::OsString>; 2],
    policy: Policy,
}

impl Rules {
    pub fn encode(&self) -> Vec<u8> {
        let Selection { paths, exclude, live_file, name_match, name_exclude, own_folders, watched_folders, .. } =
            &self.selection;
        let texts = |globs: &[Glob]| globs.iter().map(|glob| glob.text.clone()).collect();
        let mut bytes = encode(&StoredRules {
            globs: [texts(paths), texts(exclude), texts(live_file.as_slice())],
            patterns: [name_match, name_exclude]
                .map(|pattern| pattern.as_ref().map(|pattern| pattern.as_str().to_owned())),
            folders: [own_folders, watched_folders].map(|folders| folders.iter().map(Into::into).collect()),
            policy: self.policy,
        });
        bytes.push(READS_ALL_PACKINGS);
        bytes
    }

    /// Whether the source that stored these bytes decoded nothing but gzip.
    pub(super) fn knew_only_gzip(bytes: &[u8]) -> bool {
        decode_start::<StoredRules>(bytes).is_ok_and(|(_, rest)| rest.is_empty())
    }

    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let StoredRules { globs, patterns, folders, policy } = decode(bytes)?;
        let [own_folders, watched_folders] = folders.map(|folders| folders.into_iter().map(Into::into).collect());
        let glob = |glob: &GlobText| Glob::new(&glob.base, &glob.text).map_err(anyhow::Error::msg);
        let [paths, exclude, live_file] = globs.map(|texts| texts.iter().map(glob).collect::<Result<Vec<_>>>());
        let [name_match, name_exclude] = patterns.map(|text| text.map(|text| text.parse()).transpose());
        let selection = Selection {
            paths: paths?,
            exclude: exclude?,
            name_match: name_match?,
            name_exclude: name_exclude?,
            live_file: live_file?.pop(),
            own_folders,
            watched_folders,
            own_files: Vec::new(),
        };
        Ok(Self { selection, policy })
    }
}

/// Serde's own form for a path refuses names that aren't UTF-8.
pub mod path_bytes {
    use std::ffi::OsString;
    use std::os::unix::ffi::OsStringExt;
    use std::path::{Path, PathBuf};

    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(path.as_os_str().as_encoded_bytes())
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<PathBuf, D::Error> {
        Ok(OsString::from_vec(Vec::deserialize(deserializer)?).into())
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::ffi::OsStrExt;

    use super::*;

    #[test]
    fn the_stored_bytes_of_a_checkpoint_stay_the_same() {
        let mut checkpoint = Checkpoint {
            name: std::ffi::OsStr::from_bytes(b"/\xff").into(),
            path: "/p".into(),
            family: "/f".into(),
            file: FileId { device: 1, inode: 2, born: Some(3) },
            size: 4,
            offset: 2,
            resume: Resume::Skip,
            loss: Some(Loss { noticed: 5, overwritten: true, reported: false }),
            ..Checkpoint::default()
        };
        checkpoint.fingerprint.extend(0, b"a\n");
        let bytes = checkpoint.encode();
        assert_eq!(
            hex::encode(&bytes),
            "01022fff022f70022f660102010600040000000202fc1f4e961efc189a8463fd189a846373f241e8020200000000010a0100"
        );
        assert_eq!(Checkpoint::decode(&bytes).unwrap(), checkpoint);
        checkpoint.marks.note(1 << 16, &checkpoint.fingerprint);
        assert_eq!(hex::encode(&checkpoint.encode()[bytes.len()..]), "0101fc0000010002fd189a846373f241e8");
        assert_eq!(Checkpoint::decode(&checkpoint.encode()).unwrap(), checkpoint);
        assert!(Checkpoint::decode(&[2]).unwrap_err().to_string().contains("another version"));
    }
}
