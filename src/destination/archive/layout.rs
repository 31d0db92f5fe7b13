//! Which folder a record belongs in, and what a batch's objects are called.

use std::sync::LazyLock;

use anyhow::{Result, ensure};
use regex::{Captures, Regex};
use schemars::JsonSchema;
use serde::Deserialize;
use shipq_storage::Origin;
use uuid::Uuid;

use super::codec::Codec;
use super::config::Format;
use super::file_date::DatePattern;
use crate::config::Anchored;
use crate::deliver::Refusal;
use crate::record::{FieldPath, Record, Value};
use crate::store::{Location, MAX_KEY_BYTES, MAX_NAME_BYTES};
use crate::template::{Escape, Part, Piece, Template};
use crate::time::{SECOND_US, Strftime, Zone};

const HOUR_US: i64 = 3600 * SECOND_US;
pub const MARKER_SUFFIX: &str = ".done";

/// A fixed root, and a template for the folders under it.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(try_from = "Anchored")]
#[schemars(with = "String")]
pub struct ArchivePath {
    root: Location,
    template: Template,
    /// How much of the rendered template spells the root.
    root_bytes: usize,
}

impl TryFrom<Anchored> for ArchivePath {
    type Error = String;

    fn try_from(path: Anchored) -> Result<Self, String> {
        Self::parse(&path).map_err(|error| format!("{error:#}"))
    }
}

impl ArchivePath {
    fn parse(path: &Anchored) -> Result<Self> {
        let template: Template = wrap_bare_times(&path.text).parse()?;
        let fixed = template.as_literal().unwrap_or_else(|| {
            let prefix = template.prefix();
            &prefix[..prefix.rfind('/').map_or(0, |slash| slash + 1)]
        });
        ensure!(!fixed.ends_with("://"), "the bucket's name can't hold a field or a time");
        ensure!(
            !template.parts().iter().skip(1).any(|part| matches!(part, Part::Literal(text) if climbs(text))),
            "`..` can't follow a field or a time"
        );
        let root = Location::parse(if fixed.is_empty() { "." } else { fixed }, &path.base)?;
        ensure!(
            root.max_key_bytes() >= MAX_NAME_BYTES,
            "the prefix leaves no room for a name in S3's keys of {MAX_KEY_BYTES} bytes"
        );
        Ok(Self { root, root_bytes: fixed.len(), template })
    }

    pub fn root(&self) -> &Location {
        &self.root
    }

    pub fn has_time(&self) -> bool {
        inputs(self.template.parts()).iter().any(|input| matches!(input, Input::Time { .. }))
    }
}

fn climbs(text: &str) -> bool {
    text.contains("/../") || text.ends_with("/..")
}

/// Turns `%Y` outside braces into `{_time:%Y}`, and `%%` into `%`.
fn wrap_bare_times(text: &str) -> String {
    static TOKEN: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"[{}]|%%|%[-_0^]?[A-Za-z]").expect("it is valid"));
    let mut depth = 0;
    let wrapped = TOKEN.replace_all(text, |found: &Captures| {
        let token = &found[0];
        depth += i32::from(token == "{") - i32::from(token == "}");
        match token {
            "%%" if depth == 0 => "%".to_owned(),
            _ if depth == 0 && token.starts_with('%') => format!("{{_time:{token}}}"),
            _ => token.to_owned(),
        }
    });
    wrapped.into_owned()
}

/// Something that a folder's name depends on. Times matter only in steps of `step_us`.
#[derive(Debug, PartialEq)]
enum Input {
    Time { step_us: i64 },
    Received { step_us: i64 },
    Field(FieldPath),
}

fn inputs(parts: &[Part]) -> Vec<Input> {
    let mut all = Vec::new();
    for part in parts {
        let Part::Field { path, time_format, default } = part else { continue };
        let own = match time_format.as_ref().map(step_of) {
            Some(step_us) if path.as_str() == "_time" => Input::Time { step_us },
            Some(step_us) => Input::Received { step_us },
            None => Input::Field(path.clone()),
        };
        for input in std::iter::once(own).chain(inputs(default.as_deref().unwrap_or_default())) {
            if !all.contains(&input) {
                all.push(input);
            }
        }
    }
    all
}

/// The longest step within which `format` doesn't change.
fn step_of(format: &Strftime) -> i64 {
    let at = |time_us| format.display(time_us, &Zone::UTC).to_string();
    [HOUR_US, 60 * SECOND_US, SECOND_US].into_iter().find(|step| at(0) == at(step - 1)).unwrap_or(1)
}

pub struct Layout {
    path: ArchivePath,
    zone: Zone,
    file_date: Option<DatePattern>,
    inputs: Vec<Input>,
}

impl Layout {
    pub fn new(path: ArchivePath, zone: Zone, file_date: Option<DatePattern>) -> Self {
        Self { inputs: inputs(path.template.parts()), path, zone, file_date }
    }

    /// Whether all records go to the root.
    pub fn is_flat(&self) -> bool {
        self.inputs.is_empty()
    }

    /// The time that stands in for `_time` in all the records of this origin, if there is one.
    pub fn time_of_file(&self, origin: &Origin) -> Option<i64> {
        self.zone.to_utc(self.file_date.as_ref()?.local_time_us(source_path(origin)?)?)
    }

    /// Fills `out` with bytes that are equal only for records of the same folder. Far cheaper than [`Self::folder`].
    #[inline]
    pub fn signature(&self, record: &Record<'_>, time_us: i64, out: &mut Vec<u8>) {
        let step = |time_us, step_us| self.zone.to_local(time_us).div_euclid(step_us).to_ne_bytes();
        out.clear();
        for input in &self.inputs {
            match input {
                Input::Time { step_us } => out.extend(step(time_us, *step_us)),
                Input::Received { step_us } => out.extend(step(record.received_us(), *step_us)),
                Input::Field(path) => {
                    if let Some(value) = record.get(path).filter(|value| *value != Value::Null) {
                        out.extend_from_slice(record.text_of(value).as_bytes());
                    }
                    // No UTF-8 text holds this byte.
                    out.push(0xff);
                }
            }
        }
    }

    /// The folder's key: empty for the root, else ending in a slash.
    pub fn folder(&self, record: &Record<'_>, time_us: i64) -> Result<String, Refusal> {
        let mut path = String::new();
        self.path.template.pieces_at(record, &self.zone, time_us, |piece| match piece {
            Piece::Literal(text) => path.push_str(text),
            Piece::Value(value) => Escape::Path.apply(value, &mut path),
        });
        let mut folder = String::new();
        for name in path[self.path.root_bytes..].split('/').filter(|name| !matches!(*name, "" | ".")) {
            if name.len() > MAX_NAME_BYTES || name.contains('\0') {
                return Err(Refusal(format!("`path` gives a folder name with a NUL or over {MAX_NAME_BYTES} bytes")));
            }
            // MinIO trims spaces before it looks for these, and refuses the key.
            let name = if matches!(name.trim(), "." | "..") { "_" } else { name };
            folder.extend([name, "/"]);
        }
        let limit = self.path.root.max_key_bytes().saturating_sub(MAX_NAME_BYTES);
        if folder.len() > limit {
            return Err(Refusal(format!("`path` gives folders that are longer than {limit} bytes in all")));
        }
        Ok(folder)
    }
}

/// The file that the records came from, whatever processors do to their `_path`.
pub fn source_path(origin: &Origin) -> Option<&str> {
    origin.fields.iter().find(|(name, _)| name == "_path").map(|(_, path)| path.as_str())
}

/// Names start with the batch's time and id, so they sort in order of delivery and no two hosts or runs share one.
pub struct Names {
    stem: String,
    format: Format,
    codec: Codec,
}

impl Names {
    pub fn new(batch: u128, format: Format, codec: Codec) -> Self {
        let seconds = Uuid::from_u128(batch).get_timestamp().map_or(0, |time| time.to_unix().0);
        let time = jiff::Timestamp::from_second(seconds as i64).unwrap_or_default();
        Self { stem: format!("{}-{batch:032x}", time.strftime("%Y%m%dT%H%M%SZ")), format, codec }
    }

    pub fn lines(&self) -> String {
        format!("{}{}{}", self.stem, self.format.extension(), self.codec.extension())
    }

    /// For the `number`th whole file of the batch. A name that is too long loses its start.
    pub fn whole_file(&self, number: usize, name: &str) -> String {
        let (start, end) = (format!("{}-{number:04}-", self.stem), self.codec.extension());
        let room = MAX_NAME_BYTES - start.len() - end.len() - MARKER_SUFFIX.len();
        let name = name[name.ceil_char_boundary(name.len().saturating_sub(room))..].replace(char::is_control, "_");
        format!("{start}{name}{end}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::destination::archive::codec::Compression;

    fn path(text: &str) -> Result<ArchivePath> {
        ArchivePath::parse(&Anchored { base: "/etc/{odd}%Y".into(), text: text.into() })
    }

    #[test]
    fn the_root_ends_at_the_last_folder_before_a_field() {
        for (text, root) in [
            ("out", "/etc/{odd}%Y/out"),
            ("{_host}/x", "/etc/{odd}%Y"),
            ("/logs/100%%/app-%Y/{_host}", "/logs/100%"),
            ("s3://logs/a/dt={_time:%F}", "s3://logs/a"),
        ] {
            assert_eq!(path(text).unwrap().root().to_string(), root);
        }
        assert!(path("s3://logs-{_host}/a").unwrap_err().to_string().contains("bucket"));
        assert_eq!([768, 769].map(|bytes| path(&format!("s3://logs/{}/%Y", "p".repeat(bytes))).is_ok()), [true, false]);
        assert!(path("../out/{_host}").is_ok() && path("out/{_host}/../a").is_err());
    }

    #[test]
    fn a_time_is_told_apart_only_as_finely_as_its_format_shows_it() {
        let of = |text| inputs(path(text).unwrap().template.parts());
        assert_eq!(of("a/%Y/%m/%d/%H"), [Input::Time { step_us: HOUR_US }]);
        assert_eq!(of("a/{_received:%H%M}"), [Input::Received { step_us: 60 * SECOND_US }]);
        assert_eq!(of("a/{x|{_time:%s}}"), [Input::Field(FieldPath::new("x")), Input::Time { step_us: SECOND_US }]);
    }

    #[test]
    fn a_long_file_name_keeps_its_end_and_leaves_room_for_the_marker() {
        let names = Names::new(Uuid::now_v7().as_u128(), Format::Text, Codec::new(Compression::Gzip, None).unwrap());
        let name = names.whole_file(0, &format!("{}.log", "é".repeat(125)));
        assert!(name.ends_with("é.log.gz") && name.len() + MARKER_SUFFIX.len() <= MAX_NAME_BYTES, "{name}");
    }
}
