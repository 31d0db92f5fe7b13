//! ISO 8601 and RFC 3339, with the liberties that loggers take.

use super::civil::{DAY_US, SECOND_US, days_from_date, in_range, time_of_day};
use super::cursor::Cursor;
use super::zone::Zone;

/// Reads `2027-01-01T05:54:55.305Z`, `2027-01-01 05:54:55,305 +01:00`, `20270101T055455`, `2027-01-01` and the like.
/// A time with no offset is in UTC.
pub fn parse_iso8601(text: &str) -> Option<i64> {
    parse_in(text, &Zone::UTC)
}

pub(crate) fn parse_in(text: &str, zone: &Zone) -> Option<i64> {
    let mut cursor = Cursor(text.trim_ascii().as_bytes());
    let mut local_us = date(&mut cursor)? * DAY_US;
    if cursor.eat_if(|next| matches!(next, b'T' | b't' | b' ')) {
        local_us += time(&mut cursor)?;
    }
    if cursor.0.is_empty() {
        return zone.to_utc(local_us);
    }
    cursor.eat(b' ');
    let offset = cursor.offset()?;
    // Java adds `[Europe/Paris]` and Go adds ` CET` or ` +04`, but the offset has said it all.
    let only_a_name = match cursor.0 {
        [] | [b'[', .., b']'] => true,
        [b' ', name @ ..] => name.iter().all(u8::is_ascii_uppercase) || Cursor(name).is_offset(offset),
        _ => false,
    };
    in_range(local_us - i64::from(offset) * SECOND_US).filter(|_| only_a_name)
}

#[inline]
fn date(cursor: &mut Cursor<'_>) -> Option<i64> {
    let year = cursor.number(4, 4)?;
    let separator = |next| matches!(next, b'-' | b'/' | b'.');
    let separated = cursor.eat_if(separator);
    let min_digits = if separated { 1 } else { 2 };
    let month = cursor.number(min_digits, 2)?;
    if separated != cursor.eat_if(separator) {
        return None;
    }
    days_from_date(year, month, cursor.number(min_digits, 2)?)
}

#[inline]
fn time(cursor: &mut Cursor<'_>) -> Option<i64> {
    let hour = cursor.number(1, 2)?;
    cursor.eat(b':');
    let minute = cursor.number(2, 2)?;
    if !cursor.eat(b':') && !cursor.at_digit() {
        return time_of_day(hour, minute, 0, 0);
    }
    let second = cursor.number(2, 2)?;
    let micros = if cursor.eat_if(|next| matches!(next, b'.' | b',')) { cursor.fraction()? } else { 0 };
    time_of_day(hour, minute, second, micros)
}
