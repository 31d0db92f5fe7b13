use jiff::Timestamp;
use proptest::prelude::*;

use super::*;
use crate::process::testing::{mutate, seeded};

fn read_near(near: &str, format: &str, zone: &str, text: &str) -> Option<String> {
    let (format, zone): (TimeFormat, Zone) = (format.parse().unwrap(), zone.parse().unwrap());
    let time_us = format.parse(text, &zone, parse_iso8601(near).unwrap())?;
    Some(Timestamp::from_microsecond(time_us).unwrap().to_string())
}

fn read(format: &str, zone: &str, text: &str) -> Option<String> {
    read_near("2027-01-02", format, zone, text)
}

#[test]
fn the_spellings_of_one_time_agree() {
    let spellings = [
        ("iso8601", " 2027-01-01t05:04:05.250z "),
        ("iso8601", "2027-01-01 06:04:05,250000999 +0100 CET"),
        ("iso8601", "2027-01-01 09:04:05.25 +0400 +04"),
        ("iso8601", "20270101T000405.25-05"),
        ("iso8601", "2027/1/1 5:04:05.25 UTC"),
        ("iso8601", "2027-01-01T06:04:05.25+01:00[Europe/Paris]"),
        ("unix", "1798779845.25"),
        ("unix", "1.79877984525e9"),
        ("unix_ms", "1798779845250"),
        ("unix_ns", "1798779845250000999"),
        ("%s%.3f", "1798779845.250"),
        ("yyyy-MM-dd'T'HH:mm:ss,SSS", "2027-01-01T05:04:05,250"),
        ("yyyyMMdd-HH:mm:ss:SSS", "20270101-5:4:5:250"),
        ("yyMMddHHmmssSSS", "270101050405250"),
        ("[EEEE, MMMM d, yyyy h:mm:ss.S a z]", "[FRIDAY, January 1, 2027 12:04:05.25 am EST]"),
        ("yyyy年M月d日 H 'o''clock' m s[.SSS][XXX]", "2027年1月1日 5 o'clock 4 5.250"),
        ("yyyy-DDD HH:mm:ss.SS VV", "2027-001 14:04:05.25 Asia/Tokyo"),
        ("%b %e %T.%L", "Jan  1 05:04:05.250"),
        ("%d/%b/%Y:%H:%M:%S.%f %:z", "01/jan/2027:10:34:05.25 +05:30"),
    ];
    for (format, text) in spellings {
        assert_eq!(read(format, "UTC", text).as_deref(), Some("2027-01-01T05:04:05.25Z"), "{format}: {text}");
    }
    assert_eq!(read("unix", "UTC", "-0.5").unwrap(), "1969-12-31T23:59:59.5Z");
    assert_eq!(read("yyyy HH:mm:ss:SSS", "UTC", "2027 00:00:00:7").unwrap(), "2027-01-01T00:00:00.007Z");
    assert_eq!(read("iso8601", "UTC", "2016-12-31T23:59:60Z").unwrap(), "2016-12-31T23:59:59Z");
}

#[test]
fn what_is_no_time_is_refused() {
    let cases = [
        ("iso8601", "2027-02-29T00:00:00Z"),
        ("iso8601", "2027-01-01T24:00:00Z"),
        ("iso8601", "2027-01-01T00:00:00Z and more"),
        ("iso8601", "300000-01-01T00:00:00Z"),
        ("iso8601", "1798779845"),
        ("iso8601", "01/02/2027"),
        ("unix", "1798779845250"),
        ("unix", "1e999"),
        ("unix", ""),
        ("%Y %j", "2027 366"),
        ("%F %I %p", "2027-01-01 13 AM"),
        ("%F %T %Z", "2027-01-01 00:00:00 CST"),
    ];
    cases.iter().for_each(|(format, text)| assert_eq!(read(format, "UTC", text), None, "{text}"));
}

#[test]
fn a_missing_year_or_date_is_the_nearest_to_the_receive_time() {
    let syslog = |near, text| read_near(near, "MMM d HH:mm", "UTC", text).unwrap();
    assert_eq!(syslog("2027-01-01T00:00:05", "Dec 31 23:59"), "2026-12-31T23:59:00Z");
    assert_eq!(syslog("2026-12-31T23:59:55", "Jan 1 00:00"), "2027-01-01T00:00:00Z");
    assert_eq!(syslog("2027-06-01", "Feb 29 00:00"), "2028-02-29T00:00:00Z");
    assert_eq!(syslog("2026-01-01", "Feb 29 00:00"), "2024-02-29T00:00:00Z");
    assert_eq!(read_near("2027-01-01T00:00:05", "%T", "UTC", "23:59:59").unwrap(), "2026-12-31T23:59:59Z");
}

#[test]
fn in_a_skipped_or_repeated_hour_the_earlier_offset_holds() {
    assert_eq!(read("iso8601", "America/New_York", "2027-03-14 02:30").unwrap(), "2027-03-14T07:30:00Z");
    assert_eq!(read("iso8601", "America/New_York", "2027-11-07 01:30").unwrap(), "2027-11-07T05:30:00Z");
    assert_eq!(read("%F %R %Z", "America/Chicago", "2027-11-07 01:30 CST").unwrap(), "2027-11-07T07:30:00Z");
    assert_eq!(read("%F %R %Z", "Asia/Shanghai", "2027-11-07 08:30 CST").unwrap(), "2027-11-07T00:30:00Z");
}

#[test]
fn a_zone_never_comes_from_the_host() {
    assert!(["local", "localtime", "", "/etc/localtime"].iter().all(|name| name.parse::<Zone>().is_err()));
    assert_eq!("gmt+8".parse::<Zone>().unwrap().to_local(0), 8 * 3600 * SECOND_US);
}

#[test]
fn formats_that_would_give_wrong_times_are_refused() {
    let cases = [
        ("yyyy-mm-dd HH:mm", "twice"),
        ("YYYY-MM-DD", "day of the year"),
        ("%Y-%M-%d", "day with no month"),
        ("2006-01-02 15:04:05", "names no date"),
        ("yyyy-MM-ddTHH", "`'T'`) at column 11"),
        ("%Y-%q", "not supported at column 4"),
        ("yyyy 'at", "never closed at column 6"),
    ];
    for (format, cause) in cases {
        let error = format.parse::<TimeFormat>().unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

/// Each strftime format with the Java pattern that reads the same text.
const TWINS: [(&str, &str); 4] = [
    ("%Y-%m-%dT%H:%M:%S.%6f%:z", "yyyy-MM-dd'T'HH:mm:ss.SSSSSSXXX"),
    ("%a, %-d %B %Y %I:%M:%S,%6f %p %z", "EEE, d MMMM yyyy hh:mm:ss,SSSSSS a Z"),
    ("%Y%j%H%M%S%6f %z", "yyyyDDDHHmmssSSSSSS Z"),
    ("%b %e %k:%M:%S.%6f %Z %Y", "MMM d H:mm:ss.SSSSSS zzz yyyy"),
];

proptest! {
    #![proptest_config(seeded(1000))]

    #[test]
    fn any_time_is_written_as_jiff_writes_it_and_reads_back(time_us in -62_135_596_800_000_000..253_402_000_000_000_000_i64) {
        let text = Rfc3339::new(time_us).to_string();
        prop_assert_eq!(&text, &format!("{:.6}", Timestamp::from_microsecond(time_us).unwrap()));
        prop_assert_eq!(parse_iso8601(&text), Some(time_us));
    }

    #[test]
    fn what_jiff_formats_reads_back_by_both_kinds_of_pattern(
        time_us in 400_000_000_000_000..4_000_000_000_000_000_i64,
        (strftime, java) in prop::sample::select(&TWINS[..]),
        zone in prop::sample::select(&["UTC", "America/Chicago", "Australia/Adelaide", "Asia/Kathmandu"][..]),
    ) {
        let zone: Zone = zone.parse().unwrap();
        let text = strftime.parse::<Strftime>().unwrap().display(time_us, &zone).to_string();
        for format in [strftime, java] {
            prop_assert_eq!(format.parse::<TimeFormat>().unwrap().parse(&text, &zone, 0), Some(time_us), "{}", text);
        }
    }

    #[test]
    fn mangled_formats_and_times_give_nothing_out_of_range(seed: u64, near_us: i64, (strftime, java) in prop::sample::select(&TWINS[..])) {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut mangle = |text: &str| String::from_utf8_lossy(&mutate(text, &mut rng)).into_owned();
        let text = strftime.parse::<Strftime>().unwrap().display(near_us, &Zone::UTC).to_string();
        for format in [&mangle(strftime), &mangle(java), strftime, "iso8601", "unix", "%T", "%b %e"] {
            let Ok(format) = format.parse::<TimeFormat>() else { continue };
            for text in [&text, &mangle(&text), "23:59:59", "Dec 31"] {
                prop_assert!(format.parse(text, &Zone::UTC, near_us).is_none_or(|time_us| in_range(time_us).is_some()));
            }
        }
    }
}
