//! Finds the records in the body of a POST to `/`.
//!
//! Clients often send a wrong `Content-Type` or none, so the shape of the body decides, and the header only settles
//! what the shape leaves open.

use super::records::{Records, TooLarge};
use crate::record::json::unescape_bytes;

/// `claims_json` says that the `Content-Type` is `application/json`.
pub fn split(body: Vec<u8>, claims_json: bool) -> Result<Records, TooLarge> {
    let text = body.trim_ascii_start();
    let mut error = None;
    if looks_like_document(text, claims_json) {
        match Document::read(text) {
            Ok(records) => return Ok(records),
            Err(Unreadable::TooLarge(limit)) => return Err(limit),
            Err(Unreadable::Malformed) if claims_json && text[0] == b'[' => {
                error = Some("the request's body starts as a JSON array but is not one");
            }
            Err(Unreadable::Malformed) => {}
        }
    }
    let mut records = Records { error, ..Records::default() };
    let mut from = 0;
    let separator = if memchr::memchr(b'\n', &body).is_some() { b'\n' } else { b'\r' };
    for end in memchr::memchr_iter(separator, &body).chain([body.len()]) {
        let line = &body[from..end];
        if !line.trim_ascii_start().is_empty() {
            records.push(from..end - usize::from(line.ends_with(b"\r")))?;
        }
        from = end + 1;
    }
    Ok(Records { data: body, ..records })
}

/// Whether the text starts as an array, or as an object that goes on past its first line.
fn looks_like_document(text: &[u8], claims_json: bool) -> bool {
    match text {
        [b'[', rest @ ..] => claims_json || matches!(rest.trim_ascii(), [b'{', ..] | [b']']),
        [b'{', ..] => memchr::memchr(b'\n', text).is_some_and(|end| !text[..end].trim_ascii_end().ends_with(b"}")),
        _ => false,
    }
}

enum Unreadable {
    Malformed,
    TooLarge(TooLarge),
}

/// A run of JSON arrays and objects. Only brackets and quotes are checked, so a fault inside one item, or nesting of
/// any depth, is that record's own matter.
struct Document<'a> {
    rest: &'a [u8],
    records: Records,
}

impl Document<'_> {
    fn read(text: &[u8]) -> Result<Records, Unreadable> {
        let records = Records { data: Vec::with_capacity(text.len()), ..Records::default() };
        let mut document = Document { rest: text, records };
        while let Some(&first) = document.rest.first() {
            match first {
                b'[' => document.array()?,
                b'{' => document.item()?,
                _ => return Err(Unreadable::Malformed),
            }
            document.rest = document.rest.trim_ascii_start();
        }
        Ok(document.records)
    }

    fn array(&mut self) -> Result<(), Unreadable> {
        self.rest = &self.rest[1..];
        loop {
            self.rest = self.rest.trim_ascii_start();
            match self.rest.first().ok_or(Unreadable::Malformed)? {
                b',' => self.rest = &self.rest[1..],
                b']' => {
                    self.rest = &self.rest[1..];
                    return Ok(());
                }
                _ => self.item()?,
            }
        }
    }

    /// Makes a record of the next value: a string's text, or anything else as JSON on one line.
    fn item(&mut self) -> Result<(), Unreadable> {
        let (len, indented) = value_len(self.rest).ok_or(Unreadable::Malformed)?;
        let (value, rest) = self.rest.split_at(len);
        self.rest = rest;
        let data = &mut self.records.data;
        let start = data.len();
        if let [b'"', text @ .., b'"'] = value {
            unescape_bytes(text, data);
        } else if indented {
            value.split(|&byte| byte == b'\n').for_each(|line| data.extend_from_slice(line.trim_ascii()));
        } else {
            data.extend_from_slice(value.trim_ascii_end());
        }
        let end = data.len();
        self.records.push(start..end).map_err(Unreadable::TooLarge)
    }
}

/// The length of the value that `text` starts with, and whether it spans lines.
pub fn value_len(text: &[u8]) -> Option<(usize, bool)> {
    let (mut at, mut depth, mut indented) = (0, 0usize, false);
    loop {
        let byte = *text.get(at)?;
        match byte {
            b',' | b']' | b'\n' if depth == 0 => return Some((at, false)),
            b'"' => at = closing_quote(text, at + 1)?,
            b'[' | b'{' => depth += 1,
            b']' | b'}' => depth = depth.checked_sub(1)?,
            b'\n' => indented = true,
            _ => {}
        }
        at += 1;
        if depth == 0 && matches!(byte, b'"' | b']' | b'}') {
            return Some((at, indented));
        }
    }
}

fn closing_quote(text: &[u8], mut at: usize) -> Option<usize> {
    loop {
        match text.get(at)? {
            b'"' => return Some(at),
            b'\n' => return None,
            b'\\' if text.get(at + 1) != Some(&b'\n') => at += 2,
            _ => at += 1,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::records::MAX_RECORDS;
    use super::*;

    fn texts(body: &str, claims_json: bool) -> Vec<String> {
        split(body.into(), claims_json).unwrap().texts()
    }

    #[test]
    fn lines_lose_their_endings() {
        assert_eq!(texts(" a\r\n \r\n\n{\"b\":1}\nc", false), [" a", "{\"b\":1}", "c"]);
        assert_eq!(texts("a\rb\r", false), ["a", "b"]);
    }

    #[test]
    fn an_array_gives_a_record_for_each_item() {
        let body = "[\r\n  {\r\n    \"a\": [1, \"],\\\"\"]\r\n  },\r\n  \"two\\nlines\", 3 , null\r\n]\r\n[{}]";
        for claims_json in [true, false] {
            assert_eq!(texts(body, claims_json), ["{\"a\": [1, \"],\\\"\"]}", "two\nlines", "3", "null", "{}"]);
            assert!(texts(" [ ]\n", claims_json).is_empty());
        }
    }

    #[test]
    fn a_string_with_half_a_character_still_gives_its_text() {
        assert_eq!(texts(r#"["a\ud83d"]"#, true), ["a\u{fffd}"]);
        assert_eq!(split(b"[\"\xff\\n\"]".to_vec(), true).unwrap().data, b"\xff\n");
    }

    #[test]
    fn an_indented_object_is_one_record() {
        assert_eq!(texts("{\n  \"a\": 1\n}\n{\"b\": 2}", false), ["{\"a\": 1}", "{\"b\": 2}"]);
    }

    #[test]
    fn text_that_starts_like_json_stays_lines() {
        for body in ["[INFO] up\n[WARN] down", "[1]\n[2]", "[{x}] said hi\nbye", "{\"cut\": \n{\"whole\": 1}"] {
            assert_eq!(texts(body, false), body.lines().collect::<Vec<_>>());
        }
    }

    #[test]
    fn a_broken_array_ships_as_marked_text() {
        let records = split(b"[{\"a\":1},{\"a\":".to_vec(), true).unwrap();
        assert_eq!(records.texts(), ["[{\"a\":1},{\"a\":"]);
        assert!(records.error.is_some());
    }

    #[test]
    fn a_deeply_nested_item_does_not_affect_its_neighbours() {
        let deep = "[".repeat(10_000) + &"]".repeat(10_000);
        assert_eq!(texts(&format!("[1,{deep},2]"), true), ["1", &deep, "2"]);
    }

    #[test]
    fn the_number_of_records_is_limited() {
        assert!(split(b"a\n".repeat(MAX_RECORDS + 1), false).is_err());
    }

    #[test]
    fn noise_loses_nothing_but_punctuation() {
        let letters = |text: &str| text.replace(|c: char| !c.is_alphabetic(), "");
        for seed in 0..20_000 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let body: String =
                (0..rng.usize(..12)).map(|_| char::from(*rng.choice(b"[[]]{},\"\\\n xy").unwrap())).collect();
            assert_eq!(letters(&texts(&body, rng.bool()).concat()), letters(&body), "{body:?}");
        }
    }
}
