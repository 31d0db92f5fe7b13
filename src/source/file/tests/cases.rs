//! What has cost users of other shippers their lines.

use super::*;
use crate::source::file::content::tests::{bzip2, gzip, zstd};

fn started(options: &str) -> Rig {
    let mut rig = Rig::new(options);
    rig.world().append("app.log", text(0..10));
    assert_eq!(rig.ship(), lines(0..10));
    rig
}

fn copy_truncate(rig: &Rig, to: &str) {
    let mut world = rig.world();
    let data = world.data("app.log");
    world.append(to, data);
    world.truncate("app.log");
}

#[test]
fn a_new_file_with_a_reused_inode_is_read_from_the_start() {
    for hides_births in [false, true] {
        let mut rig = Rig::new("paths: [app.log]");
        rig.world().hides_births = hides_births;
        rig.world().append("app.log", text(0..10));
        assert_eq!(rig.ship(), lines(0..10));
        rig.kill();
        let first = rig.world().names["app.log"];
        for numbers in [10..20, 20..50] {
            rig.world().rename("app.log", "app.log.1");
            rig.world().append("app.log", text(numbers));
        }
        assert_eq!(rig.world().names["app.log"], first);
        assert_eq!(rig.ship(), lines(10..50));
    }
}

#[test]
fn files_that_share_their_first_two_kilobytes_both_ship_whole() {
    let mut rig = Rig::new("paths: ['*.log']");
    for name in ["a.log", "b.log"] {
        rig.world().append(name, text(0..110));
        rig.step();
    }
    rig.world().append("a.log", "only a\n");
    rig.world().append("b.log", "only b\n");
    rig.run_for(3 * SECOND);
    for name in ["a", "b"] {
        let own = rig.records.iter().filter(|(origin, _)| origin.source == format!("/logs/{name}.log"));
        let own: Vec<_> = own.map(|(_, record)| String::from_utf8_lossy(record)).collect();
        assert_eq!(own, [lines(0..110), vec![format!("only {name}")]].concat());
    }
}

#[test]
fn tiny_files_ship_once_whether_or_not_they_grow() {
    let mut rig = Rig::new("paths: ['*.log']");
    rig.world().append("still.log", "nineteen characters\n");
    rig.world().append("grows.log", "nineteen characters\n");
    assert_eq!(rig.ship(), ["nineteen characters"; 2]);
    rig.kill();
    rig.world().append("grows.log", text(0..500));
    assert_eq!(rig.ship(), lines(0..500));
}

#[test]
fn a_short_line_in_a_file_made_anew_ships_again() {
    let mut rig = Rig::new("paths: [app.log]");
    for _ in 0..3 {
        rig.world().create("app.log");
        rig.world().append("app.log", "backup ok\n");
        assert_eq!(rig.ship(), ["backup ok"]);
    }
}

#[test]
fn a_changed_device_number_changes_nothing() {
    let mut rig = started("paths: [app.log]");
    rig.kill();
    rig.world().device += 1;
    rig.world().append("app.log", text(10..20));
    assert_eq!(rig.ship(), lines(10..20));
}

#[test]
fn a_file_replaced_by_a_longer_copy_resumes_even_in_mid_line() {
    let mut rig = started("paths: [app.log]");
    rig.world().append("app.log", "line 10 of");
    assert_eq!(rig.ship(), NONE);
    rig.world().append("upload", text(0..20));
    rig.world().rename("upload", "app.log");
    assert_eq!(rig.ship(), lines(10..20));
}

#[test]
fn unread_lines_come_from_the_copy_after_a_truncation() {
    for (glob, copy) in [("app.log", "app.log.1"), ("app.log*", "app.log.1"), ("app.log", "saved"), ("*", "saved")] {
        let mut rig = started(&format!("paths: ['{glob}']"));
        rig.world().append("app.log", text(10..20));
        copy_truncate(&rig, copy);
        rig.world().append("app.log", text(20..50));
        assert_eq!(rig.ship(), lines(10..50), "{glob} {copy}");
    }
}

#[test]
fn a_copy_that_lacks_the_last_lines_read_ships_nothing() {
    let mut rig = started("paths: ['app.log*']");
    rig.world().append("app.log.1", text(0..7));
    assert_eq!(rig.ship(), NONE);
    rig.world().truncate("app.log");
    assert_eq!(rig.ship(), NONE);
}

#[test]
fn only_the_unread_remainder_of_a_compressed_past_ships() {
    let packings = [("gz", gzip as fn(&[u8]) -> _), ("zst", zstd), ("bz2", bzip2)];
    for ((ending, pack), glob) in packings.into_iter().flat_map(|packing| [(packing, "app.log*"), (packing, "app.log")])
    {
        let mut rig = started(&format!("paths: ['{glob}']"));
        rig.kill();
        rig.world().append(&format!("app.log.2.{ending}"), pack(text(0..20).as_bytes()));
        rig.world().time += 1;
        rig.world().append("app.log.1", text(20..30));
        rig.world().create("app.log");
        rig.world().append("app.log", text(30..40));
        assert_eq!(rig.ship(), lines(10..40), "{ending} {glob}");
        rig.kill();
        assert_eq!(rig.ship(), NONE);
    }
}

#[test]
fn archives_that_a_run_with_only_gzip_left_behind_do_not_ship_again() {
    let mut rig = Rig::new("paths: ['app.log*']");
    let long_ago = rig.world().time;
    rig.world().time += 3600 * SECOND;
    rig.world().append("app.log", text(10..20));
    assert_eq!(rig.ship(), lines(10..20));
    rig.kill();
    rig.state.get_mut(&b"file-rules"[..]).unwrap().pop();
    let add_old = |rig: &Rig, name: &str, numbers| {
        let mut world = rig.world();
        world.append(name, zstd(text(numbers).as_bytes()));
        let inode = world.names[name];
        world.change(inode, |node| node.modified = long_ago);
    };
    add_old(&rig, "app.log.3.zst", 0..10);
    // These two were rotated while the daemon was stopped.
    rig.world().append("app.log.2.zst", zstd(text(10..30).as_bytes()));
    rig.world().time += 1;
    rig.world().append("app.log.1.zst", zstd(text(30..40).as_bytes()));
    rig.world().create("app.log");
    rig.world().time += 60 * SECOND;
    assert_eq!(rig.ship(), lines(20..40));
    rig.kill();
    add_old(&rig, "app.log.4.zst", 50..60);
    assert_eq!(rig.ship(), lines(50..60));
}

#[test]
fn a_past_that_cannot_be_decoded_is_a_gap_if_it_had_grown() {
    for (has_grown, gaps) in [(false, vec![]), (true, vec![Trouble::Gap])] {
        let mut rig = started("paths: [app.log]");
        rig.kill();
        {
            let mut world = rig.world();
            let modified = if has_grown { world.time } else { world.nodes[&world.names["app.log"]].modified };
            world.append("app.log.1.xz", b"\xfd7zXZ\0 and so on");
            let inode = world.names["app.log.1.xz"];
            world.change(inode, |node| node.modified = modified);
            world.create("app.log");
        }
        assert_eq!((rig.ship().len(), rig.troubles()), (0, gaps));
    }
}

#[test]
fn a_file_rotated_out_of_the_glob_while_stopped_is_finished_first() {
    let mut rig = started("paths: ['*.log']");
    rig.kill();
    rig.world().append("app.log", text(10..2000));
    rig.world().rename("app.log", "yesterday");
    rig.world().append("app.log", text(2000..2010));
    rig.run_for(SECOND);
    assert!(rig.records.iter().all(|(origin, _)| origin.source == "/logs/app.log"));
    assert_eq!(rig.take(), lines(10..2010));
}

#[test]
fn old_generations_outside_the_glob_stay_unread_when_they_are_compressed() {
    let mut rig = Rig::new("paths: [app.log]");
    rig.world().append("app.log.1", "ancient\n");
    rig.world().append("app.log", text(0..10));
    assert_eq!(rig.ship(), lines(0..10));
    rig.world().append("app.log.2.gz", gzip(b"ancient\n"));
    rig.world().rename("app.log", "app.log.1");
    assert_eq!(rig.ship(), NONE);
}

#[test]
fn a_backup_outside_the_glob_never_ships() {
    let mut rig = started("paths: [app.log]");
    rig.world().append("app.log", text(10..100));
    rig.world().append("app.log.20270102", text(0..100));
    assert_eq!(rig.ship(), lines(10..100));
    rig.world().append("app.log", text(100..110));
    rig.world().rename("app.log", "app.log.1");
    rig.kill();
    assert_eq!(rig.ship(), lines(100..110));
    rig.world().remove("app.log.1");
    assert_eq!(rig.ship(), NONE);
}

#[test]
fn generations_that_were_empty_when_rotated_are_read_once_written() {
    let mut rig = Rig::new("paths: [app.log]");
    for name in ["app.log.2", "app.log.1"] {
        rig.world().create("app.log");
        rig.step();
        rig.world().rename("app.log", name);
    }
    rig.step();
    rig.world().append("app.log.2", text(0..50));
    rig.world().time += SECOND;
    rig.world().append("app.log.1", text(50..100));
    assert_eq!(rig.ship(), lines(0..100));
}

#[test]
fn generations_that_pass_while_the_queue_is_full_ship_in_order() {
    let mut rig = started("paths: [app.log]");
    rig.queue_is_full = true;
    for round in 1..4 {
        rig.world().append("app.log", text(round * 1000 - 990..round * 1000 + 10));
        rig.run_for(SECOND);
        // The generation before is deleted by this.
        rig.world().rename("app.log", "app.log.1");
    }
    rig.queue_is_full = false;
    assert_eq!(rig.ship(), lines(10..3010));
    assert_eq!(rig.troubles(), []);
}

#[test]
fn a_gap_that_cannot_be_avoided_is_counted() {
    let mut rig = started("paths: [app.log]");
    rig.queue_is_full = true;
    rig.step();
    rig.world().append("app.log", text(10..20));
    rig.step();
    rig.world().truncate("app.log");
    rig.world().append("app.log", text(20..30));
    rig.queue_is_full = false;
    assert_eq!(rig.ship(), lines(20..30));
    assert_eq!(rig.troubles(), [Trouble::Gap]);
}

#[test]
fn lines_written_to_a_renamed_or_deleted_file_ship() {
    let mut rig = started("paths: [app.log]");
    let writer = rig.world().open_writer("app.log");
    rig.world().rename("app.log", "app.log.1");
    rig.run_for(60 * SECOND);
    rig.world().write(writer, b"late\nlater");
    assert_eq!(rig.ship(), ["late"]);
    rig.world().remove("app.log.1");
    rig.run_for(20 * SECOND);
    rig.world().write(writer, b" still");
    rig.world().close_writer(writer);
    assert_eq!(rig.ship(), ["later still"]);
    assert_eq!(rig.open_files(), 0);
}

#[test]
fn a_deleted_file_is_drained_then_closed_then_forgotten() {
    for hides_writers in [false, true] {
        let mut rig = started("paths: [app.log]");
        rig.world().hides_writers = hides_writers;
        rig.world().append("unrelated", "");
        rig.world().append("app.log", text(10..2000));
        rig.world().remove("app.log");
        rig.run_for(10 * SECOND);
        assert_eq!((rig.take(), rig.open_files()), (lines(10..2000), 0));
        rig.run_for(700 * SECOND);
        assert_eq!((rig.state.len(), rig.troubles()), (1, vec![]));
    }
}

#[test]
fn positions_outlast_a_folder_that_is_unmounted_for_hours() {
    let mut rig = started("paths: [app.log]");
    rig.kill();
    let names = std::mem::take(&mut rig.world().names);
    rig.run_for(7200 * SECOND);
    rig.world().names = names;
    rig.world().append("app.log", text(10..20));
    assert_eq!(rig.ship(), lines(10..20));
}

#[test]
fn half_a_line_waits_for_the_rest_until_the_timeout() {
    let mut rig = started("paths: [app.log]");
    rig.world().append("app.log", "one ");
    rig.run_for(50 * SECOND);
    rig.world().append("app.log", "record\nno newline");
    assert_eq!(rig.ship(), ["one record"]);
    rig.run_for(60 * SECOND);
    assert_eq!(rig.take(), ["no newline"]);
}

#[test]
fn a_record_that_is_open_at_a_restart_ships_whole() {
    let mut rig = Rig::new("paths: [app.log], multiline: {start: ^E}");
    rig.world().append("app.log", "E one\nE two\n at a\n");
    rig.step();
    rig.kill();
    rig.world().time += 10 * SECOND;
    rig.step();
    rig.world().append("app.log", " at b\n");
    assert_eq!(rig.ship(), ["E one", "E two\n at a\n at b"]);
}

#[test]
fn a_record_that_is_open_at_a_truncation_is_not_lost() {
    let mut rig = Rig::new("paths: [app.log], multiline: {start: ^E}");
    rig.world().append("app.log", "E one\n at a\n");
    rig.step();
    rig.world().truncate("app.log");
    rig.world().append("app.log", "E two\n");
    assert_eq!(rig.ship(), ["E one\n at a", "E two"]);
    assert_eq!(rig.troubles(), []);
}

#[test]
fn back_pressure_does_not_split_multi_line_records() {
    let records: Vec<_> = (0..200).map(|number| format!("E {number}\n at a\n at b")).collect();
    let mut rig = Rig::new("paths: [app.log], multiline: {start: ^E}");
    rig.chunk_bytes = 100;
    rig.world().append("app.log", records.join("\n") + "\n");
    for round in 0..100 {
        rig.queue_is_full = round % 2 == 0;
        rig.step();
        rig.world().time += 100 * SECOND;
    }
    assert_eq!(rig.ship(), records);
}

#[test]
fn utf16_is_still_decoded_after_a_restart() {
    let bytes: Vec<u8> = "\u{feff}один\r\nдва\u{0a0a}\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    for options in ["paths: [app.log], encoding: utf-16le", "paths: [app.log]"] {
        let mut rig = Rig::new(options);
        for byte in &bytes {
            rig.world().append("app.log", [*byte]);
            rig.run_for(SECOND);
            if byte % 2 == 0 {
                rig.kill();
            }
        }
        assert_eq!(rig.ship(), ["один", "два\u{0a0a}"]);
    }
}

#[test]
fn a_file_that_lost_its_end_in_a_power_cut_is_not_shipped_again() {
    for (rebooted, new_lines, most_repeats) in [(true, 10, 400), (true, 2000, 400), (false, 10, 9900)] {
        let mut rig = Rig::new("paths: [app.log]");
        rig.world().append("app.log", text(0..10_000));
        assert_eq!(rig.ship().len(), 10_000);
        rig.kill();
        {
            let mut world = rig.world();
            world.booted = if rebooted { world.time } else { 0 };
            let inode = world.names["app.log"];
            world.change(inode, |node| node.data.truncate(text(0..9900).len()));
            world.append("app.log", text(10_000..10_000 + new_lines));
        }
        let mut repeats = rig.ship();
        assert_eq!(repeats.split_off(repeats.len() - new_lines), lines(10_000..10_000 + new_lines));
        assert_eq!(repeats, lines(9900 - repeats.len()..9900));
        assert!(repeats.len() <= most_repeats && (rebooted || repeats.len() == 9900), "{}", repeats.len());
    }
}

#[test]
fn a_neighbour_that_starts_alike_is_not_taken_for_a_copy() {
    // One that is still being written, and one from before our lines were.
    for (shared, is_open) in [(0..1, true), (0..500, true), (0..1, false)] {
        let mut rig = Rig::new("paths: [app.log]");
        let writer = rig.world().open_writer("private.log");
        rig.world().time += 10 * SECOND;
        rig.world().append("app.log", text(shared.clone()));
        rig.world().append("private.log", text(shared.clone()) + "private\n");
        if !is_open {
            rig.world().close_writer(writer);
        }
        assert_eq!(rig.ship(), lines(shared));
        rig.world().truncate("app.log");
        rig.world().append("app.log", "new\n");
        assert_eq!(rig.ship(), ["new"]);
    }
}

#[test]
fn a_backup_inside_the_glob_does_not_ship_once_its_original_is_rotated() {
    let mut rig = started("paths: ['app.log*']");
    rig.world().append("app.log", text(10..500));
    rig.world().append("app.log.20270102", text(0..400));
    assert_eq!(rig.ship(), lines(10..500));
    rig.world().rename("app.log", "app.log.1");
    rig.kill();
    assert_eq!(rig.ship(), NONE);
}

#[test]
fn a_first_line_ships_whenever_during_a_scan_it_is_written() {
    for seed in 0..100 {
        let mut rig = Rig::new("paths: [app.log]");
        rig.world().create("app.log");
        rig.step();
        rig.world().append("app.log", "");
        rig.world().script.push_back(Box::new(|world| world.append("app.log", "only\n")));
        rig.world().interference = Some((fastrand::Rng::with_seed(seed), 0.1));
        rig.step();
        rig.world().act();
        assert_eq!(rig.ship(), ["only"], "seed {seed}");
    }
}
