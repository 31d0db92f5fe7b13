//! Whatever a well-behaved writer puts into a format must come back out of it.

use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;
use crate::record::Format;
use crate::record::decode::syslog::Protocol;

fn texts() -> impl Strategy<Value = [String; 3]> {
    prop::array::uniform3("[x1 ,;=:|'\"\\\\\\]\\[\n\té]{0,8}")
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn quoted_pairs_come_back([a, b, c] in texts(), (between, within) in prop::sample::select(&[(" ", "="), (";", "::")][..])) {
        let expected = json!({"a": a, "b": b, "c": c});
        let pairs = ["a", "b", "c"].map(|name| format!("{name}{within}{}", expected[name]));
        let yaml = format!("{{type: kv, pair_separator: '{between}', value_separator: '{within}'}}");
        prop_assert_eq!(one(&yaml, &pairs.join(between)), expected);
    }

    #[test]
    fn columns_come_back([a, b, c] in texts(), delimiter in prop::sample::select(&[",", "\t", "|;"][..])) {
        let quote = |text: &str| match text.contains(delimiter) || text.starts_with('"') {
            true => format!("\"{}\"", text.replace('"', "\"\"")),
            false => text.to_owned(),
        };
        let yaml = format!("{{type: delimiter, delimiter: {}, names: [n, a, b, c]}}", Value::from(delimiter));
        let line = ["0", &a, &b, &c].map(quote).join(delimiter);
        prop_assert_eq!(one(&yaml, &line), json!({"n": "0", "a": a, "b": b, "c": c}));
    }

    #[test]
    fn structured_data_comes_back([a, b, message] in texts()) {
        let escape = |text: &str| text.replace('\\', "\\\\").replace('"', "\\\"").replace(']', "\\]");
        let line = format!(r#"<13>1 - - - - - [x a="{}"][y b="{}"] {message}"#, escape(&a), escape(&b));
        let block = block_from(Format::Syslog { protocol: Protocol::Auto, on_error: None }, &[], &[line]);
        let found = outcomes(&pipeline("[]"), &block).remove(0);
        prop_assert_eq!(&found["structured_data"], &json!({"x": {"a": a}, "y": {"b": b}}));
        prop_assert_eq!(&found["message"], &message);
    }

    #[test]
    fn a_container_line_gives_its_text_or_ships_whole([text, ..] in texts(), seed: u64) {
        let line = format!("2027-01-01T01:00:00.5+01:00 stderr F {text}");
        let mangled = mutate(&line, &mut fastrand::Rng::with_seed(seed));
        let found = outcomes(&pipeline("[]"), &block_from(Format::Cri, &[], &[line.as_bytes(), &mangled]));
        prop_assert_eq!(&found[0], &json!({"_time": "2027-01-01T00:00:00.500000Z", "stream": "stderr", "_raw": text}));
        let (mangled, raw) = (String::from_utf8_lossy(&mangled), found[1]["_raw"].as_str().unwrap());
        let is_whole = mangled == raw && found[1]["_error"].is_string();
        prop_assert!(is_whole || (found[1]["stream"].is_string() && mangled.ends_with(raw)));
    }
}
