//! Every sync in this crate's source is needed: with any one left out, a test of a power cut fails.

use std::panic::catch_unwind;
use std::path::Path;

use shipq_storage::fs::fake::SyncSite;

use crate::rig::SKIPPED_SYNC;
use crate::{bundles, damage, folder, queue, rebuild};

macro_rules! named {
    ($($test:path),* $(,)?) => { [$((stringify!($test), $test as fn())),*] };
}

/// The lines below `dir` that sync something, the fake file system's aside.
fn sync_sites(dir: &Path, sites: &mut Vec<SyncSite>) {
    let workspace = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    for entry in workspace.join(dir).read_dir().unwrap() {
        let path = dir.join(entry.unwrap().file_name());
        if path.extension().is_some() {
            let (text, file) =
                (std::fs::read_to_string(workspace.join(&path)).unwrap(), path.display().to_string().leak());
            let syncs =
                text.lines().zip(1..).filter(|(code, _)| code.contains(".sync()") || code.contains(".sync_dir("));
            sites.extend(syncs.map(|(_, line)| SyncSite { file, line }));
        } else if !path.ends_with("fake") {
            sync_sites(&path, sites);
        }
    }
}

#[test]
fn skipping_any_sync_is_caught() {
    let witnesses = named![
        queue::an_intent_outlasts_a_power_cut_and_bars_a_second,
        queue::a_new_queue_keeps_its_identity_through_a_power_cut,
        bundles::letters_in_files_outlast_a_power_cut,
        folder::a_queue_can_be_renamed_or_removed_once_it_is_out_of_use,
        damage::a_tail_that_was_cut_is_not_taken_back_by_a_later_rebuild,
        rebuild::an_intent_that_only_the_checkpoint_knows_is_dropped,
        rebuild::frames_taken_back_from_the_cache_are_made_durable,
        queue::committed_records_outlast_a_power_cut,
    ];
    // A test that fails anyway would catch everything.
    witnesses.iter().for_each(|(_, test)| test());
    let mut sites = Vec::new();
    sync_sites(Path::new("storage/src"), &mut sites);
    sites.sort();
    assert!(sites.len() >= 12, "{sites:?}");
    let mut table = String::new();
    for site in sites {
        SKIPPED_SYNC.set(Some(site));
        let caught_by = witnesses.iter().find(|(_, test)| catch_unwind(test).is_err());
        let (name, _) = caught_by.unwrap_or_else(|| panic!("nothing needs the sync at {site:?}"));
        table += &format!("  without {}:{}: {name} fails\n", site.file, site.line);
    }
    println!("\n{table}");
}
