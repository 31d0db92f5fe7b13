//! Turns a record's JSON into a document, by renaming the keys that the server would refuse or misread.

use std::ops::Range;

use crate::record::json::closing_quote;

/// The server's default limit on an index's fields. Past it, looking for clashes would only cost time.
const MAX_COMPARED_KEYS: usize = 1000;
const MAX_CLASHES: usize = 4;

/// The server's own fields, which it refuses at the top of a document.
const RESERVED: [&[u8]; 21] = [
    b"@timestamp",
    b"__soft_deletes",
    b"_data_stream_timestamp",
    b"_doc_count",
    b"_feature",
    b"_field_names",
    b"_id",
    b"_ignored",
    b"_ignored_source",
    b"_index",
    b"_index_mode",
    b"_nested_path",
    b"_primary_term",
    b"_routing",
    b"_seq_no",
    b"_size",
    b"_source",
    b"_tier",
    b"_tombstone",
    b"_type",
    b"_version",
];

#[derive(Clone, Default)]
pub struct Renamer {
    /// A dot makes an object of what comes before it, which clashes with a plain value of that name.
    replace_dots: bool,
    /// Where the keys of the open objects are in the output.
    keys: Vec<Range<usize>>,
    objects: Vec<Object>,
}

#[derive(Clone)]
struct Object {
    first_key: usize,
    has_renamed: bool,
}

impl Renamer {
    pub fn new(replace_dots: bool) -> Self {
        Self { replace_dots, ..Self::default() }
    }

    /// Appends `text`, a valid object, with `_time` as `@timestamp`. Tells whether it has a `_time`.
    pub fn rewrite(&mut self, text: &str, out: &mut Vec<u8>) -> bool {
        let json = text.as_bytes();
        let (mut at, mut copied, mut has_time) = (0, 0, false);
        while let Some(&byte) = json.get(at) {
            at += 1;
            match byte {
                b'{' => self.objects.push(Object { first_key: self.keys.len(), has_renamed: false }),
                b'}' => self.keys.truncate(self.objects.pop().map_or(0, |object| object.first_key)),
                b'"' => {
                    let Some(len) = closing_quote(&text[at..], b'"') else { break };
                    let (start, end) = (at, at + len);
                    at = end + 1;
                    if json.get(at..).and_then(|rest| rest.trim_ascii_start().first()) != Some(&b':') {
                        continue;
                    }
                    let key = &json[start..end];
                    if self.needs_care(key) {
                        out.extend_from_slice(&json[copied..start]);
                        copied = end;
                        has_time |= self.write_key(key, out);
                    } else {
                        self.keys.push(out.len() + start - copied..out.len() + end - copied);
                    }
                }
                _ => {}
            }
        }
        out.extend_from_slice(&json[copied..]);
        has_time
    }

    fn needs_care(&self, key: &[u8]) -> bool {
        matches!(key.first(), None | Some(b'_' | b'@' | b' '))
            || self.replace_dots && key.contains(&b'.')
            || self.objects.last().is_some_and(|object| object.has_renamed)
    }

    /// Tells whether the key is the record's time.
    fn write_key(&mut self, key: &[u8], out: &mut Vec<u8>) -> bool {
        let (start, is_top) = (out.len(), self.objects.len() == 1);
        if is_top && key == b"_time" {
            out.extend_from_slice(b"@timestamp");
            return true;
        }
        out.extend(key.iter().map(|&byte| if byte == b'.' && self.replace_dots { b'_' } else { byte }));
        if key.trim_ascii().is_empty() || is_top && RESERVED.contains(&&out[start..]) {
            out.push(b'_');
        }
        let Some(object) = self.objects.last_mut() else { return false };
        object.has_renamed |= out[start..] != *key;
        let siblings = &self.keys[object.first_key..];
        if object.has_renamed && siblings.len() <= MAX_COMPARED_KEYS {
            for _ in 0..MAX_CLASHES {
                if !siblings.iter().any(|sibling| out[sibling.clone()] == out[start..]) {
                    break;
                }
                out.push(b'_');
            }
        }
        self.keys.push(start..out.len());
        false
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rewrite(replace_dots: bool, json: &str) -> String {
        let mut out = b"before\n".to_vec();
        Renamer::new(replace_dots).rewrite(json, &mut out);
        String::from_utf8(out.split_off(7)).unwrap()
    }

    #[test]
    fn dots_leave_keys_at_every_depth_and_stay_in_values() {
        let json = r#"{"a.b":"c.d\":{","l":{"app":"x","app.kubernetes.io/name" : ["e.f",{"g.h":1.5}]}}"#;
        let flat = r#"{"a_b":"c.d\":{","l":{"app":"x","app_kubernetes_io/name" : ["e.f",{"g_h":1.5}]}}"#;
        assert_eq!(rewrite(true, json), flat);
        assert_eq!(rewrite(false, json), json);
    }

    #[test]
    fn keys_that_become_the_same_keep_both_values() {
        assert_eq!(rewrite(true, r#"{"a_b":1,"a.b":2,"n":{"a.b":3}}"#), r#"{"a_b":1,"a_b_":2,"n":{"a_b":3}}"#);
        assert_eq!(rewrite(true, r#"{"a.b":1,"n":{"x":0},"a_b":2}"#), r#"{"a_b":1,"n":{"x":0},"a_b_":2}"#);
    }

    #[test]
    fn the_servers_own_names_are_left_to_it() {
        assert_eq!(
            rewrite(true, r#"{"_time":1,"@timestamp":2,"_id":3,".index":4,"":5,"n":{"_id":6,"_time":7},"_host":8}"#),
            r#"{"@timestamp":1,"@timestamp_":2,"_id_":3,"_index_":4,"_":5,"n":{"_id":6,"_time":7},"_host":8}"#
        );
    }
}
