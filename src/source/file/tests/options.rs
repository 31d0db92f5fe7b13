//! Each option, bad input, and what `qctl` does with the stored state.

use super::world::path;
use super::*;
use crate::record::FilePiece;
use crate::source::file::FileState;
use crate::source::file::content::tests::gzip;

fn write_names(rig: &Rig, names: &str) {
    for name in names.split(' ') {
        rig.world().append(name, format!("{name}\n"));
    }
}

#[test]
fn names_are_chosen_by_globs_and_patterns() {
    let mut rig = Rig::new(r"paths: ['*'], exclude: ['x*'], match: '^(?!debug\.log$).*\.log$', exclude_match: old");
    write_names(&rig, "app.log debug.log x.log old.log app.txt");
    assert_eq!(rig.ship(), ["app.log"]);
    write_names(&rig, "app.log.1 app.log.gz");
    assert_eq!(rig.ship(), NONE);
}

#[test]
fn a_file_that_the_config_drops_and_takes_up_again_resumes() {
    let mut rig = Rig::new("paths: ['*']");
    write_names(&rig, "a b");
    rig.ship();
    let wide = std::mem::replace(&mut rig.options, Rig::new("paths: [a]").options);
    rig.kill();
    write_names(&rig, "a b");
    assert_eq!(rig.ship(), ["a"]);
    rig.kill();
    rig.options = wide;
    assert_eq!(rig.ship(), ["b"]);
}

#[test]
fn an_old_file_is_skipped_until_it_changes() {
    let mut rig = Rig::new("paths: ['*'], max_age: 1h");
    write_names(&rig, "old");
    rig.world().time += 4000 * SECOND;
    write_names(&rig, "new");
    assert_eq!(rig.ship(), ["new"]);
    write_names(&rig, "old");
    assert_eq!(rig.ship(), ["old", "old"]);
}

#[test]
fn start_at_end_applies_only_at_the_very_first_start() {
    let mut rig = Rig::new("paths: ['*'], start_at: end");
    rig.world().append("a", "before\nhalf a");
    rig.world().append("z.gz", gzip(b"before\n"));
    assert_eq!(rig.ship(), NONE);
    rig.kill();
    rig.world().append("a", " line\nafter\n");
    write_names(&rig, "b");
    let mut shipped = rig.ship();
    shipped.sort();
    assert_eq!(shipped, ["after", "b"]);
}

#[test]
fn dated_files_are_read_in_name_order_and_the_live_file_last() {
    let mut rig = Rig::new("paths: ['app-*'], order: name, live_file: app.log");
    rig.world().append("app.log", text(3000..3010));
    rig.world().append("app-2027-01-10.log", text(2000..3000));
    rig.world().append("app-2027-01-09.log.gz", gzip(text(1000..2000).as_bytes()));
    rig.world().append("app-2027-01-02.log", text(0..1000).trim_end());
    assert_eq!(rig.ship(), lines(0..3010));
    rig.world().append("app.log", text(3010..4000));
    rig.world().rename("app.log", "app-2027-01-11.log");
    rig.world().append("app.log", text(4000..4010));
    assert_eq!(rig.ship(), lines(3010..4010));
}

#[test]
fn backlogs_do_not_delay_a_quiet_file() {
    let mut rig = Rig::new("paths: ['*']");
    (0..20).for_each(|number| rig.world().append(&format!("big{number}"), format!("{number}\n{}", text(0..15_000))));
    rig.world().time += 2 * SECOND;
    rig.step();
    write_names(&rig, "quiet");
    rig.step();
    assert!(rig.take().contains(&"quiet".to_owned()));
}

#[test]
fn more_files_than_may_be_open_all_ship() {
    let mut rig = Rig::new("paths: ['*'], max_open_files: 3");
    for round in 0..2 {
        (0..20).for_each(|file| {
            rig.world().append(&format!("f{file}"), text((round * 20 + file) * 300..(round * 20 + file + 1) * 300))
        });
        rig.run_for(SECOND);
        assert_eq!(rig.open_files(), 3);
    }
    let (mut shipped, mut expected) = (rig.take(), lines(0..12_000));
    shipped.sort();
    expected.sort();
    assert_eq!(shipped, expected);
}

#[test]
fn once_ships_a_last_line_only_if_nobody_is_writing_it() {
    let mut rig = Rig::new("paths: [app.log]");
    rig.once = true;
    let writer = rig.world().open_writer("app.log");
    rig.world().write(writer, b"whole\nhalf");
    rig.step();
    assert_eq!(rig.take(), ["whole"]);
    rig.kill();
    rig.world().close_writer(writer);
    rig.step();
    assert_eq!(rig.take(), ["half"]);
}

#[test]
fn gzip_that_is_still_being_written_ships_each_line_once() {
    let mut rig = Rig::new("paths: ['*']");
    for (index, part) in gzip(text(0..5000).as_bytes()).chunks(3001).enumerate() {
        rig.world().append("a.gz", part);
        rig.run_for(SECOND);
        if index == 2 {
            rig.kill();
        }
    }
    assert_eq!((rig.ship(), rig.troubles()), (lines(0..5000), vec![]));
}

#[test]
fn a_bad_file_gets_one_warning_and_affects_only_itself() {
    let stored = gzip(text(0..5000).as_bytes());
    for (bytes, trouble, words) in [
        (stored[..stored.len() / 2].to_vec(), Trouble::Flawed, "cut short"),
        (b"\x1f\x8bnot really gzip".to_vec(), Trouble::Skipped, "damaged"),
        (b"\x7fELF\0\0\x01\n\0\xff".repeat(3000), Trouble::Flawed, "binary"),
        (b"old\rmac\rlines\r".to_vec(), Trouble::Flawed, "carriage return"),
        (vec![b'x'; 50_000], Trouble::Flawed, "max_record_size"),
        (b"\x28\xb5\x2f\xfd\xff not really zstd".to_vec(), Trouble::Skipped, "damaged"),
        (b"\xfd7zXZ\0 and so on".to_vec(), Trouble::Skipped, "xz"),
    ] {
        let mut rig = Rig::new("paths: ['*'], max_record_size: 1KiB");
        rig.world().append("bad", bytes);
        write_names(&rig, "good");
        rig.run_for(200 * SECOND);
        assert_eq!(rig.troubles(), [trouble], "{words}");
        assert!(rig.notices[0].message.contains(words) && rig.notices[0].path == path("bad"), "{:?}", rig.notices);
        assert!(rig.records.iter().all(|(_, record)| record.len() <= 1024));
        assert!(rig.take().contains(&"good".to_owned()));
        rig.kill();
        assert_eq!(rig.ship(), NONE);
    }
}

#[test]
fn an_oversize_record_stays_marked_over_a_restart() {
    for (oversize, expected) in [("split", 70), ("truncate", 16)] {
        let mut rig = Rig::new(&format!("paths: [a], max_record_size: 16, oversize: {oversize}"));
        rig.world().append("a", "x".repeat(40));
        rig.step();
        rig.kill();
        rig.world().append("a", "x".repeat(30) + "\nnext\n");
        rig.run_for(SECOND);
        let (last, pieces) = rig.records.split_last().unwrap();
        assert_eq!((last.0.error.as_ref(), &last.1[..]), (None, &b"next"[..]));
        assert!(pieces.iter().all(|(origin, _)| origin.error.is_some()));
        assert_eq!(pieces.iter().map(|piece| piece.1.len()).sum::<usize>(), expected);
    }
}

#[test]
fn whole_files_go_one_at_a_time_once_they_are_finished() {
    let mut rig = Rig::new("paths: ['*'], whole_files: true");
    let (first, second) = (gzip(text(0..9000).as_bytes()), text(0..900).into_bytes());
    let writer = rig.world().open_writer("second");
    rig.world().write(writer, &second);
    rig.world().append("first", &first);
    rig.step();
    assert_eq!(rig.take(), NONE);
    rig.world().time += SECOND;
    rig.step();
    rig.kill();
    rig.world().close_writer(writer);
    rig.run_for(3 * SECOND);
    let pieces: Vec<_> = rig.records.iter().map(|(origin, bytes)| (FilePiece::of(origin).unwrap(), bytes)).collect();
    let mut files = Vec::new();
    for pieces in pieces.chunk_by(|a, b| a.0.id == b.0.id) {
        let mut file = Vec::<u8>::new();
        for (piece, bytes) in pieces {
            assert_eq!(piece.offset, file.len() as u64);
            file.extend(*bytes);
        }
        assert_eq!(pieces[0].0.size, file.len() as u64);
        files.push(file);
    }
    assert!(files == [first, second]);
}

#[test]
fn only_a_file_that_is_queued_and_closed_is_done() {
    let mut rig = Rig::new("paths: ['*']");
    write_names(&rig, "done grown written");
    rig.world().open_writer("written");
    rig.ship();
    write_names(&rig, "grown new");
    let states: Vec<_> = rig.survey().files().into_iter().map(|file| (file.state, file.offset, file.size)).collect();
    use FileState::{Done, Reading, Unread};
    assert_eq!(states, [(Done, 5, 5), (Reading, 6, 12), (Unread, 0, 4), (Reading, 8, 8)]);
}

#[test]
fn seek_skips_earlier_files_and_a_record_that_it_cuts() {
    let mut rig = Rig::new("paths: ['*'], order: name, multiline: {start: ^E}");
    rig.world().append("1", "E first\n");
    rig.world().append("2", "E a\n at\nE b\n at\n");
    rig.world().append("3", "E last\n");
    for (offset, expected) in [(0, 3), (1, 2), (4, 2), (8, 2), (9, 1), (16, 1)] {
        rig.kill();
        let updates = rig.survey().seek(&path("2"), offset).unwrap().updates;
        rig.store(updates);
        assert_eq!(rig.ship(), ["E a\n at", "E b\n at", "E last"][3 - expected..], "offset {offset}");
    }
    assert_eq!(rig.survey().seek(&path("2"), 17).unwrap_err().to_string(), "/logs/2 holds only 16 bytes");
}

#[test]
fn a_sample_is_framed_like_a_finished_file() {
    let options = Rig::new("paths: [a], multiline: {start: ^E}").options;
    let mut records = Vec::new();
    let keep = |block: shipq_storage::Block| {
        records.extend((0..block.len()).map(|index| block.raw(index).to_vec()));
        Ok(())
    };
    options.frame_sample(gzip("\u{feff}E one\r\n at a\r\nE two".as_bytes()), Origin::default(), keep).unwrap();
    assert_eq!(records, [&b"E one\n at a"[..], b"E two"]);
}
