//! Hive folders: `dt=2027-01-01/service=auth/`.
//!
//! A partition's values are in its path and not in its files, as readers expect, so they must come back from the
//! path unchanged. One that would not is a mismatch, and its row goes to the folder for NULL.

use std::borrow::Cow;
use std::fmt::Write;

use anyhow::{Result, ensure};
use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, percent_encode};

use crate::store::MAX_NAME_BYTES;
use crate::table::{PartitionConfig, PartitionValue, Partitioner, fold_case, folder_name};

const NULL: &str = "__HIVE_DEFAULT_PARTITION__";
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
const FILE_NAME_BYTES: usize = 64;

#[derive(Debug)]
pub struct Folders {
    names: Vec<String>,
    /// The longest escaped value with which every folder name, and the whole key, still fits.
    max_value_bytes: usize,
}

impl Folders {
    pub fn new(partition: &PartitionConfig, max_key_bytes: usize) -> Result<Self> {
        let fields = partition.fields.iter().map(|field| folder_name(field.as_str()));
        let mut names: Vec<String> = Vec::new();
        for name in partition.time_column().into_iter().chain(fields) {
            let legal = !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || "_-.@".contains(c));
            ensure!(
                legal,
                "`{name}` cannot name a folder; map it to a column with a plainer name, and partition by that"
            );
            ensure!(
                !names.iter().any(|other| fold_case(other) == fold_case(name)),
                "two partition levels are `{name}`"
            );
            names.push(name.to_owned());
        }
        let level_bytes = (max_key_bytes.saturating_sub(FILE_NAME_BYTES) / names.len().max(1)).min(MAX_NAME_BYTES + 1);
        let max_value_bytes = level_bytes.saturating_sub(names.iter().map(String::len).max().unwrap_or(0) + "=/".len());
        ensure!(names.is_empty() || max_value_bytes >= NULL.len(), "the partition folders make too long a path");
        let folders = Self { names, max_value_bytes };
        let time = partition.time_column().map(|_| partition.format.display(0, &partition.timezone).to_string());
        ensure!(
            time.is_none_or(|time| folders.accepts(&partition.column, time.as_bytes())),
            "`partition.format` is too long for a folder"
        );
        Ok(folders)
    }

    /// The key of the file `name` in a partition.
    pub fn key(&self, partition: &[PartitionValue], name: &str) -> String {
        let mut key = String::new();
        for (level, value) in self.names.iter().zip(partition) {
            let _ = match value {
                // DuckDB reads the bare word as NULL.
                PartitionValue::Text(text) if text.eq_ignore_ascii_case("null") => {
                    write!(key, "{level}=%{:02X}{}/", text.as_bytes()[0], &text[1..])
                }
                PartitionValue::Text(text) => write!(key, "{level}={}/", percent_encode(text.as_bytes(), ESCAPED)),
                _ => write!(key, "{level}={NULL}/"),
            };
        }
        key + name
    }
}

impl Partitioner for Folders {
    fn sources(&self) -> &[String] {
        &self.names
    }

    fn transform(&self, _: usize, values: ArrayRef) -> Result<ArrayRef> {
        Ok(arrow::compute::cast(&values, &DataType::Utf8)?)
    }

    fn is_in_path(&self) -> bool {
        true
    }

    fn accepts(&self, _: &str, text: &[u8]) -> bool {
        let fits =
            |limit| text.len() * 3 <= limit || percent_encode(text, ESCAPED).map(str::len).sum::<usize>() <= limit;
        // One folder with an empty value makes Spark refuse the whole table.
        !text.is_empty() && text != NULL.as_bytes() && fits(self.max_value_bytes)
    }
}

/// The name and value that a folder stands for.
pub fn parse(folder: &str) -> Option<(&str, Option<Cow<'_, str>>)> {
    let (name, value) = folder.split_once('=')?;
    Some((name, (value != NULL).then(|| percent_decode_str(value).decode_utf8_lossy())))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn folders(fields: &[&str], max_key_bytes: usize) -> Result<Folders> {
        let fields = fields.iter().map(|field| field.parse().unwrap()).collect();
        Folders::new(&PartitionConfig { fields, ..PartitionConfig::default() }, max_key_bytes)
    }

    #[test]
    fn a_level_never_starts_with_what_readers_skip() {
        let partition = [PartitionValue::Text("2027-01-01".into()), PartitionValue::Null];
        let key = folders(&["_host"], 1024).unwrap().key(&partition, "f");
        assert_eq!(key, "dt=2027-01-01/host=__HIVE_DEFAULT_PARTITION__/f");
    }

    #[test]
    fn levels_that_cannot_work_are_refused() {
        assert!(folders(&["a/b"], 1024).is_err());
        assert!(folders(&["DT"], 1024).is_err());
        assert!(folders(&["host", "_host"], 1024).is_err());
        assert!(folders(&["service"], 100).is_err());
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn an_accepted_value_stays_in_its_folder_and_comes_back(value in "(null|NULL|[./\\\\%=\0 é]{0,60}|[a-z]{200,300})") {
            let folders = folders(&["service"], 1024).unwrap();
            if folders.accepts("service", value.as_bytes()) {
                let key = folders.key(&[PartitionValue::Null, PartitionValue::Text(value.clone())], "f");
                let levels: Vec<_> = key.split('/').collect();
                prop_assert_eq!(levels.len(), 3);
                prop_assert!(levels[1].len() <= MAX_NAME_BYTES);
                prop_assert_eq!(parse(levels[1]), Some(("service", Some(value.into()))));
            } else {
                prop_assert!(value.is_empty() || value.len() > 60);
            }
        }
    }
}
