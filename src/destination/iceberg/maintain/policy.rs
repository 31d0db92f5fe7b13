//! What to merge, compact and expire. No I/O.

use std::collections::{BTreeMap, HashMap, HashSet};

use iceberg::spec::{ManifestContentType, ManifestFile};

use crate::destination::iceberg::manifest::{LiveFile, live_count};

/// This many manifests, or data files, of about one size become one. So each entry or row is rewritten only
/// log₈ of the growth times, and few of any size are left.
const FAN_IN: usize = 8;
/// A manifest this long is merged no further.
pub const FULL_MANIFEST_BYTES: i64 = 1 << 20;
const TARGET_FILE_BYTES: u64 = 128 << 20;
const SMALL_FILE_BYTES: u64 = TARGET_FILE_BYTES / FAN_IN as u64;
/// Rewriting a file this small costs less than opening it in every query.
const TINY_FILE_BYTES: u64 = 64 << 10;
/// Limits on one round of compaction, which holds up delivery.
const ROUND_BYTES: u64 = 256 << 20;
const ROUND_FILES: usize = 10_000;

pub fn is_open(manifest: &ManifestFile) -> bool {
    manifest.content == ManifestContentType::Data && live_bytes(manifest) < FULL_MANIFEST_BYTES
}

/// About how long the manifest would be without its entries for deleted files, which a rewrite drops.
pub fn live_bytes(manifest: &ManifestFile) -> i64 {
    let (live, deleted) = (f64::from(live_count(manifest)), f64::from(manifest.deleted_files_count.unwrap_or(0)));
    (manifest.manifest_length as f64 * live / (live + deleted).max(1.0)) as i64
}

pub fn manifests_to_merge(manifests: Vec<ManifestFile>) -> Vec<ManifestFile> {
    let mut tiers = BTreeMap::<_, Vec<_>>::new();
    for manifest in manifests.into_iter().filter(is_open) {
        let tier = live_count(&manifest).max(1).ilog(FAN_IN as u32);
        tiers.entry((manifest.partition_spec_id, tier)).or_default().push(manifest);
    }
    tiers.into_values().filter(|tier| tier.len() >= FAN_IN).flatten().collect()
}

/// Whether a delete file may remove rows of a data file. Rewriting that file would bring them back.
pub fn may_apply(delete: &LiveFile, file: &LiveFile) -> bool {
    let elsewhere = delete.spec_id == file.spec_id && delete.partition != file.partition;
    delete.sequence_number >= file.sequence_number && !elsewhere
}

/// Groups of files to rewrite as one each, in the order they were committed. `files` share a partition spec.
pub fn files_to_compact(files: Vec<LiveFile>, deletes: &[LiveFile]) -> Vec<Vec<LiveFile>> {
    let mut partitions = HashMap::<_, Vec<_>>::new();
    for file in files.into_iter().filter(|file| file.size < SMALL_FILE_BYTES) {
        partitions.entry(file.partition.clone()).or_default().push(file);
    }
    let (mut groups, mut bytes, mut count) = (Vec::new(), 0, 0);
    for mut files in partitions.into_values().filter(|files| files.len() >= FAN_IN) {
        files.retain(|file| !deletes.iter().any(|delete| may_apply(delete, file)));
        files.sort_by_key(|file| file.size);
        files.truncate(worth_merging(files.iter().map(|file| file.size)));
        if !files.is_empty() && bytes < ROUND_BYTES && count < ROUND_FILES {
            bytes += files.iter().map(|file| file.size).sum::<u64>();
            count += files.len();
            files.sort_by_key(|file| file.sequence_number);
            groups.push(files);
        }
    }
    groups
}

/// How many of these ascending sizes to merge: enough of them, and none that outweighs half the rest.
fn worth_merging(sizes: impl Iterator<Item = u64>) -> usize {
    let (mut total, mut best) = (0, 0);
    for (count, size) in (1..=ROUND_FILES).zip(sizes) {
        if total + size > TARGET_FILE_BYTES {
            break;
        }
        if count >= FAN_IN && size <= TINY_FILE_BYTES.max(total / 2) {
            best = count;
        }
        total += size;
    }
    best
}

#[derive(Debug, Clone, Copy)]
pub struct Version {
    pub id: i64,
    pub parent: Option<i64>,
    pub time_ms: i64,
    /// Whether shipq committed it.
    pub ours: bool,
}

/// A branch or tag, with the history that its owner asked to keep.
#[derive(Debug, Clone, Copy)]
pub struct Head {
    pub id: i64,
    pub is_main: bool,
    pub is_branch: bool,
    pub min_count: usize,
    pub min_age_ms: i64,
}

#[derive(Debug, Clone, Copy)]
pub struct History {
    pub keep: usize,
    pub max_age_ms: i64,
    /// Whether other engines' snapshots expire too.
    pub everyones: bool,
}

/// Other engines' snapshots outside main's history may be staged for an audit. This is Iceberg's default age.
const STAGED_AGE_MS: i64 = 5 * 24 * 3_600_000;

/// The snapshots to expire, given all of them newest first. They go several at a time, to save commits.
pub fn snapshots_to_expire(versions: &[Version], heads: &[Head], history: History, now_ms: i64) -> Vec<i64> {
    let by_id: HashMap<_, _> = versions.iter().map(|version| (version.id, version)).collect();
    let ancestors = |id| {
        std::iter::successors(by_id.get(&id).copied(), |version| by_id.get(&version.parent?).copied()).take(by_id.len())
    };
    let mains = heads.iter().filter(|head| head.is_main);
    let main: HashSet<_> = mains.flat_map(|head| ancestors(head.id)).map(|version| version.id).collect();
    let mut pinned: HashSet<_> = heads.iter().map(|head| head.id).collect();
    for head in heads.iter().filter(|head| head.is_branch) {
        let wanted = ancestors(head.id).enumerate().filter(|(depth, version)| {
            // Another host's clock may be ahead of ours.
            let age_ms = (now_ms - version.time_ms).max(0);
            // A branch that names no age keeps all that is its own.
            *depth < head.min_count || age_ms < head.min_age_ms || (head.min_age_ms == 0 && !main.contains(&version.id))
        });
        pinned.extend(wanted.map(|(_, version)| version.id));
    }
    let (mut expired, mut oldest_ms) = (Vec::new(), 0);
    for (rank, pair) in (1..).zip(versions.windows(2)) {
        // A reader may have started on a snapshot at any time until the next one came.
        let (version, age_ms) = (pair[1], now_ms - pair[0].time_ms);
        let staged = !main.contains(&version.id) && now_ms - version.time_ms < STAGED_AGE_MS;
        let allowed = (version.ours || (history.everyones && !staged)) && !pinned.contains(&version.id);
        if allowed && (rank >= history.keep || age_ms > history.max_age_ms) {
            expired.push(version.id);
            oldest_ms = age_ms;
        }
    }
    let due = expired.len() * 10 >= versions.len() || oldest_ms > history.max_age_ms + history.max_age_ms / 10;
    if due { expired } else { Vec::new() }
}

#[cfg(test)]
mod tests {
    use iceberg::spec::{Literal, Struct};

    use super::*;
    use crate::destination::iceberg::manifest;
    use crate::destination::iceberg::snapshot::Tally;

    const MIB: u64 = 1 << 20;
    const HISTORY: History = History { keep: 10, max_age_ms: 1_000_000, everyones: false };

    fn manifest_of(files: u64, bytes: usize) -> ManifestFile {
        manifest::describe(String::new(), bytes, 0, 1, Tally { files, ..Tally::default() }, None)
    }

    fn file(day: i32, size: u64, sequence_number: i64) -> LiveFile {
        let partition = Struct::from_iter([Some(Literal::date(day))]);
        LiveFile { location: String::new(), spec_id: 0, partition, size, sequence_number }
    }

    /// Snapshots `count` down to 1, each the child of the next and made at the time of its id.
    fn line(count: i64) -> Vec<Version> {
        (1..=count).rev().map(|id| Version { id, parent: Some(id - 1), time_ms: id, ours: true }).collect()
    }

    fn main_at(id: i64) -> Head {
        Head { id, is_main: true, is_branch: true, min_count: 1, min_age_ms: 0 }
    }

    #[test]
    fn manifests_merge_with_those_of_their_size() {
        let mut manifests = vec![manifest_of(1, 5_000); 7];
        manifests.extend([manifest_of(64, 50_000), manifest_of(2, 2 << 20)]);
        assert!(manifests_to_merge(manifests.clone()).is_empty());
        manifests.push(ManifestFile { deleted_files_count: Some(2_000), ..manifest_of(3, 2 << 20) });
        assert_eq!(manifests_to_merge(manifests).len(), 8);
    }

    #[test]
    fn steady_compaction_leaves_few_files_and_rewrites_each_byte_a_few_times() {
        let (mut sizes, mut rewritten) = (Vec::new(), 0);
        for _ in 0..2_000 {
            sizes.push(100_000);
            sizes.sort_unstable();
            let count = worth_merging(sizes.iter().copied().filter(|size| *size < SMALL_FILE_BYTES));
            let merged: u64 = sizes.drain(..count).sum();
            sizes.extend((merged > 0).then_some(merged));
            rewritten += merged;
            assert!(sizes.len() < 30, "{sizes:?}");
        }
        assert!(rewritten < 4 * 2_000 * 100_000, "{rewritten}");
    }

    #[test]
    fn compaction_stays_within_a_partition_and_leaves_large_files() {
        let mut files: Vec<_> = (0..8).rev().flat_map(|n| [file(1, MIB, n), file(2, 20 * MIB, n)]).collect();
        files.extend([file(1, 15 * MIB, 9), file(3, MIB, 9)]);
        let groups = files_to_compact(files, &[]);
        let order: Vec<Vec<_>> = groups.iter().map(|group| group.iter().map(|f| f.sequence_number).collect()).collect();
        assert_eq!(order, [[0, 1, 2, 3, 4, 5, 6, 7]]);
    }

    #[test]
    fn files_that_a_delete_may_touch_are_not_compacted() {
        let compacted = |delete| files_to_compact((1..=12).map(|n| file(1, 10, n)).collect(), &[delete]).concat().len();
        assert_eq!(compacted(file(1, 1, 3)), 9);
        assert_eq!(compacted(file(1, 1, 12)), 0);
        assert_eq!(compacted(file(2, 1, 12)), 12);
        assert_eq!(compacted(LiveFile { spec_id: 1, partition: Struct::empty(), ..file(2, 1, 12) }), 0);
    }

    #[test]
    fn snapshots_expire_by_count_in_batches_or_by_age() {
        assert!(snapshots_to_expire(&line(11), &[main_at(11)], HISTORY, 20).is_empty());
        assert_eq!(snapshots_to_expire(&line(12), &[main_at(12)], HISTORY, 20), [2, 1]);
        assert_eq!(snapshots_to_expire(&line(3), &[main_at(3)], HISTORY, 9_000_000), [2, 1]);
    }

    #[test]
    fn a_snapshot_ages_from_when_it_was_superseded() {
        let mut versions = line(2);
        versions[0].time_ms = 9_000_000;
        assert!(snapshots_to_expire(&versions, &[main_at(2)], HISTORY, 9_000_001).is_empty());
    }

    #[test]
    fn tags_branches_and_the_owners_settings_pin_snapshots() {
        let mut versions = line(16);
        versions.push(Version { id: 99, parent: Some(98), time_ms: 0, ours: true });
        versions.push(Version { id: 98, parent: Some(1), time_ms: 0, ours: true });
        let tag = Head { id: 3, is_main: false, is_branch: false, ..main_at(0) };
        let branch = Head { id: 99, is_main: false, ..main_at(0) };
        let main = Head { min_count: 11, ..main_at(16) };
        assert_eq!(snapshots_to_expire(&versions, &[main, tag, branch], HISTORY, 20), [5, 4, 2, 1]);
        let brief = Head { min_age_ms: 5, ..branch };
        assert_eq!(snapshots_to_expire(&versions, &[main, tag, brief], HISTORY, 20), [5, 4, 2, 1, 98]);
        let main = Head { min_age_ms: 18, ..main_at(16) };
        assert_eq!(snapshots_to_expire(&line(16), &[main], HISTORY, 20), [2, 1]);
    }

    #[test]
    fn other_engines_snapshots_expire_only_when_asked_and_not_while_staged() {
        let mut versions = line(14);
        versions[12].ours = false;
        versions.push(Version { id: 99, parent: Some(1), time_ms: 0, ours: false });
        assert_eq!(snapshots_to_expire(&versions, &[main_at(14)], HISTORY, 20), [4, 3, 1]);
        let everyones = History { everyones: true, ..HISTORY };
        assert_eq!(snapshots_to_expire(&versions, &[main_at(14)], everyones, 20), [4, 3, 2, 1]);
    }
}
