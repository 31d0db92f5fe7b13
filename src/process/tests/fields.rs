use serde_json::{Value, json};

use super::*;

#[track_caller]
fn after_json(processor: &str, line: &str) -> Value {
    one(&format!("[{{type: json}}, {processor}]"), line)
}

#[test]
fn added_fields_come_from_templates() {
    let found = after_json(
        "{type: add_fields, fields: {a: x, b: '{a}-{n}-{o.p}', c: '{_labels.team}@{_host_ip}'}}",
        r#"{"a":1,"n":2.50,"o":{"p":"q"}}"#,
    );
    assert!(found["a"] == "x" && found["b"] == "x-2.50-q" && found["c"] == "payments@192.0.2.7", "{found}");
    let gentle = after_json("{type: add_fields, overwrite: false, fields: {a: x, b: x, c: x}}", r#"{"a":1,"b":null}"#);
    assert_eq!(gentle, json!({"a": 1, "b": "x", "c": "x"}));
}

#[test]
fn a_project_comes_from_the_config_or_else_the_record_or_else_a_default() {
    let route = |label, line| {
        let template = format!("{{_labels.{label}|{{project|default}}}}");
        after_json(&format!("{{type: add_fields, fields: {{project: '{template}'}}}}"), line)["project"].clone()
    };
    assert_eq!(route("team", r#"{"project":"own"}"#), "payments");
    assert_eq!(route("unset", r#"{"project":"own"}"#), "own");
    assert_eq!(route("unset", "{}"), "default");
}

#[test]
fn renaming_replaces_and_lifts_nested_fields() {
    let found = after_json(
        "{type: rename_fields, fields: {a: b, o.p: p, _host: host, absent: c}}",
        r#"{"a":"\n","b":2,"c":3,"o":{"p":[1],"q":2}}"#,
    );
    assert_eq!(found, json!({"b": "\n", "c": 3, "o": {"q": 2}, "p": [1], "host": "web-1"}));
}

#[test]
fn dropping_reaches_every_copy_of_a_nested_field() {
    let line = r#"{"a":1,"tmp_x":2,"u.pw":3,"u":{"pw":4,"n":5,"pw":6},"l":[{"pw":7,"n":8},{"pw":9},0]}"#;
    let found = after_json("{type: drop_fields, fields: [a, u.pw, l.pw], pattern: ^tmp_}", line);
    assert_eq!(found, json!({"u": {"n": 5}, "l": [{"n": 8}, {}, 0]}));
}

#[test]
fn keeping_spares_the_origin_but_not_the_raw_text() {
    let yaml = "[{type: json, keep_original: true}, {type: keep_fields, fields: [a, u.n, u.v.w, s.t], pattern: ^k_}]";
    let line = r#"{"a":1,"b":2,"k_1":3,"u":{"n":4,"pw":5,"v":{"w":6,"x":7}},"s":"text"}"#;
    assert_eq!(one(yaml, line), json!({"a": 1, "k_1": 3, "u": {"n": 4, "v": {"w": 6}}}));
    assert!(kept(&pipeline(yaml), &block(&[line]), json_text)[0].contains(r#""_host":"web-1""#));
}

#[test]
fn origin_fields_that_one_record_loses_are_back_for_the_next() {
    let yaml = "{type: drop_fields, fields: [_time, _received, _host, _path, _raw], when: $_raw == bare}";
    let texts = kept(&pipeline(yaml), &block(&["bare", "full"]), json_text);
    assert_eq!(texts[0], "{}");
    assert_eq!(texts[1], kept(&pipeline("[]"), &block(&["full"]), json_text)[0]);
}

#[test]
fn redaction_masks_matches_in_text_numbers_and_nested_values() {
    let line = r#"{"m":"4111222233334444 and \u00341112222 33334444","o":{"l":[4111222233334444,1.50]},"other":"4111222233334444"}"#;
    let found = after_json(r"{type: redact, fields: [m, o], pattern: '\d{8} ?\d{4}(\d{4})', with: '$$2*$1'}", line);
    assert_eq!(
        found,
        json!({"m": "$$2*4444 and $$2*4444", "o": {"l": ["$$2*4444", 1.5]}, "other": "4111222233334444"})
    );
    let whole = after_json("{type: redact, fields: [a, o.p, absent]}", r#"{"a":{"b":1},"o":{"p":2,"q":3}}"#);
    assert_eq!(whole, json!({"a": "***", "o": {"p": "***", "q": 3}}));
    assert_eq!(one(r"{type: redact, pattern: '(?<=pw=)\S+'}", "pw=é1 x pw=2"), json!({"_raw": "pw=*** x pw=***"}));
}

#[test]
fn a_kept_original_does_not_give_a_redacted_field_away() {
    let yaml = r"[{type: json, keep_original: true}, {type: redact, fields: pw, pattern: '^s.*'}]";
    assert_eq!(one(yaml, r#"{"pw":"secret","n":1}"#)["_raw"], r#"{"pw":"***","n":1}"#);
    assert_eq!(one(yaml, r#"{"pw":"secr\u0065t"}"#)["_raw"], "***");
    let moved =
        "[{type: kv, keep_original: true}, {type: rename_fields, fields: {_raw: line}}, {type: redact, fields: pw}]";
    assert_eq!(one(moved, "pw=secret")["line"], "pw=***");
}

#[test]
fn a_kept_original_does_not_give_a_dropped_field_away() {
    let yaml = "[{type: json, keep_original: true}, {type: drop_fields, fields: [pin, u.pw, _path], pattern: ^tmp_}]";
    let raw = |line| one(yaml, line)["_raw"].take();
    assert_eq!(
        raw(r#"{"n":11,"pin":1,"u":{"pw":"é"},"tmp_a":[2],"tmp_b":null}"#),
        r#"{"n":11,"pin":***,"u":{"pw":"***"},"tmp_a":***,"tmp_b":null}"#
    );
    assert_eq!(raw(r#"{"pin":"\u0031x"}"#), "***");
    assert_eq!(raw(r#"{"n":"\n"}"#), r#"{"n":"\n"}"#);
    let columns = "[{type: delimiter, names: [a, b], keep_original: true}, {type: drop_fields, fields: b}]";
    assert_eq!(one(columns, "ann,secret")["_raw"], "ann,***");
}

#[test]
fn a_value_that_is_part_of_another_does_not_keep_it_from_being_masked() {
    let columns = "{type: delimiter, names: [a, b, c], keep_original: true}";
    let raw = |later| one(&format!("[{columns}, {later}]"), "ann,ann@example.com,1")["_raw"].take();
    assert_eq!(raw("{type: drop_fields, fields: [a, b]}"), "***,***,1");
    assert_eq!(raw("{type: redact, fields: [a, b]}"), "***,***,1");
    assert_eq!(raw("{type: drop_fields, fields: a}, {type: drop_fields, fields: b}"), "***");
}

#[test]
fn masking_the_escapes_of_an_original_does_not_make_it_look_plain() {
    let columns = "{type: delimiter, names: [a, b], keep_original: true}";
    let yaml = format!("[{columns}, {{type: redact, fields: a}}, {{type: redact, fields: b}}]");
    assert_eq!(one(&yaml, r#""""","se""cret""#)["_raw"], "***");
}

#[test]
fn every_kept_original_is_masked() {
    let line = r#"{"m":"pw=secret n=1","o":{"m":"pw=secret"}}"#;
    for hide in ["{type: drop_fields, fields: pw}", "{type: redact, fields: pw}", "{type: redact, pattern: ^secret}"] {
        let kept = |field| {
            let parsers =
                format!("{{type: json, keep_original: true}}, {{type: kv, field: {field}, keep_original: true}}");
            one(&format!("[{parsers}, {hide}]"), line)
        };
        assert_eq!(kept("m")["m"], "pw=*** n=1", "{hide}");
        assert_eq!(kept("o.m")["o"]["m"], "pw=***", "{hide}");
        assert!(!kept("m")["_raw"].as_str().unwrap().contains(r#""m":"pw=secret n"#), "{hide}");
    }
}

#[test]
fn the_first_value_of_a_repeated_key_does_not_stay_in_the_original() {
    let yaml = "[{type: kv, keep_original: true}, {type: drop_fields, fields: pw}]";
    assert_eq!(one(yaml, "pw=first pw=second"), json!({"_raw": "***"}));
    assert_eq!(one(yaml, "pw=same pw=same n=1"), json!({"_raw": "pw=*** pw=*** n=1", "n": "1"}));
}

#[test]
fn removing_an_older_field_leaves_a_kept_text_alone() {
    let later = "{type: kv, field: m, keep_original: true}, {type: drop_fields, fields: [status, pid, user]}";
    let found = after_json(later, r#"{"status":200,"pid":1,"user":"x","m":"n=11 user=ann"}"#);
    assert_eq!(found, json!({"m": "n=11 user=***", "n": "11"}));
}

#[test]
fn paths_with_and_without_an_index_both_keep_their_part_of_an_element() {
    let found =
        after_json("{type: keep_fields, fields: [l.0.a, l.b]}", r#"{"l":[{"a":1,"b":2,"c":3},{"a":4,"b":5},6]}"#);
    assert_eq!(found, json!({"l": [{"a": 1, "b": 2}, {"b": 5}]}));
}

#[test]
fn an_edit_reaches_the_deepest_level_and_respells_nothing_else() {
    let deep = |inside| format!(r#"{{"a":{}{inside}{}}}"#, "[".repeat(127), "]".repeat(127));
    let yaml = "[{type: json}, {type: drop_fields, fields: a.x}, {type: redact, pattern: '^2$'}]";
    let text = kept(&pipeline(yaml), &block(&[deep(r#"{"x":1,"y":2,"z":"\u00e9"}"#)]), json_text).remove(0);
    assert!(text.ends_with(&deep(r#"{"y":"***","z":"\u00e9"}"#)[1..]), "{text}");
}

#[test]
fn redacting_a_field_from_elsewhere_leaves_the_text_alone() {
    assert_eq!(one("{type: redact, fields: _path}", r"a\b"), json!({"_path": "***", "_raw": r"a\b"}));
    assert_eq!(one("[{type: kv, keep_original: true}, {type: redact, fields: _path}]", "a=b")["_raw"], "a=b");
}

#[test]
fn split_siblings_are_independent() {
    let yaml = "
        - {type: json}
        - {type: split, field: tags, delimiter: ';'}
        - {type: add_fields, fields: {n: '{n}{tags}'}}
        - {type: drop_fields, fields: extra, when: $tags == a}
        - {type: filter, keep: $tags != b}";
    let found = outcomes(&pipeline(yaml), &block(&[r#"{"tags":"a;b;;c","n":1,"extra":2}"#, r#"{"n":1}"#]));
    let expected = [
        json!({"tags": "a", "n": "1a"}),
        json!({"filtered": "filter (processor 5)"}),
        json!({"tags": "c", "n": "1c", "extra": 2}),
        json!({"n": "1"}),
    ];
    assert_eq!(found, expected);
}

#[test]
fn an_array_splits_into_its_elements() {
    let yaml = "[{type: json}, {type: split, field: Records}, {type: json, field: Records}]";
    let found = outcomes(&pipeline(yaml), &block(&[r#"{"Records":[{"a":1},{"b":2}],"c":3}"#]));
    assert_eq!(found, [json!({"a": 1, "c": 3}), json!({"b": 2, "c": 3})]);
}

#[test]
fn a_split_that_would_explode_is_a_dead_letter() {
    let many = "x,".repeat(70_000);
    assert_eq!(one("{type: split}", &many), json!({"dead": "split (processor 1): more than 65535 items"}));
    let heavy = json!({"l": &many[..2000], "big": "y".repeat(300_000)}).to_string();
    assert!(after_json("{type: split, field: l}", &heavy)["dead"].as_str().unwrap().contains("64 MiB"));
}

#[test]
fn two_splits_share_one_limit() {
    let record = json!({"a": vec![1; 200], "b": vec![2; 20_000]}).to_string();
    let yaml = "[{type: json}, {type: split, field: a}, {type: split, field: b}]";
    let found = outcomes(&pipeline(yaml), &block(&[record]));
    assert!(found.len() == 200 && found[0]["dead"].as_str().unwrap().contains("64 MiB"));
}
