use serde_json::json;

use super::*;

#[test]
fn a_slow_log_line_parses_into_seven_fields_and_its_time() {
    let yaml = r#"
        - type: regex
          pattern: '(\S+)\s\[([A-Z]+\s*)\]\[(\S+)\]\s+\[(\d+)-([\d.]+)\]\s+took\[([\d.]+)ms\],source(.*)'
          names: [time, level, logger, pid, ip, took, source]
        - {type: time, field: time, format: "yyyy-MM-dd'T'HH:mm:ss,SSS"}"#;
    let line =
        r#"2027-01-01T05:54:55,305 [WARN ][com.example.Search] [4711-192.0.2.1] took[15.9ms],source[{"size":10}],id[]"#;
    let expected = json!({
        "_time": "2027-01-01T05:54:55.305000Z", "time": "2027-01-01T05:54:55,305", "level": "WARN ",
        "logger": "com.example.Search", "pid": "4711", "ip": "192.0.2.1", "took": "15.9", "source": r#"[{"size":10}],id[]"#,
    });
    assert_eq!(one(yaml, line), expected);
}

#[test]
fn a_closing_dot_star_takes_a_stack_trace_unless_the_pattern_minds_lines() {
    let record = "ERROR boom\n\tat a\n\tat b";
    let whole = one(r"{type: regex, pattern: '^(?<level>\w+) (?<m>.*)(?<none>!)?$'}", record);
    assert_eq!(whole, json!({"level": "ERROR", "m": "boom\n\tat a\n\tat b"}));
    let by_line = one(r"{type: regex, pattern: '^(?<m>.*)\n(?<stack>[\s\S]*)'}", record);
    assert_eq!(by_line, json!({"m": "ERROR boom", "stack": "\tat a\n\tat b"}));
}

#[test]
fn logfmt_has_quotes_escapes_flags_and_empty_values() {
    let line = r#" a=1  msg="say \"hi\"\n= ok" flag empty= url=/x?y=z who='a b' it='s a=2 win="C:\dir" "#;
    let expected = json!({
        "a": "2", "msg": "say \"hi\"\n= ok", "flag": true, "empty": "", "url": "/x?y=z", "who": "a b", "it": "'s", "win": r"C:\dir",
    });
    assert_eq!(one("{type: kv}", line), expected);
    for (bad, cause) in
        [("just prose", "no key with a value"), (r#"a=1 b="open"#, "never closed at byte 4"), ("=1", "no key")]
    {
        let record = one("{type: kv}", bad);
        assert!(record["_raw"] == bad && record["_error"].as_str().unwrap().contains(cause), "{record}");
    }
}

#[test]
fn kv_takes_other_separators_or_a_pattern() {
    let separated = one("{type: kv, pair_separator: ';', value_separator: ':'}", r#"a: 1 2;; b c : "x;y" ;t:1:2;"#);
    assert_eq!(separated, json!({"a": "1 2", "b c": "x;y", "t": "1:2"}));
    let patterned = one(r"{type: kv, pattern: '(?<value>\d*)@(?<key>\w+)'}", "1@a, @b");
    assert_eq!(patterned, json!({"a": "1", "b": ""}));
}

#[test]
fn columns_are_quoted_as_in_csv() {
    let lines = ["A,Client IP,c", r#"1,"x, ""y""","#, r#""a" b,,"""#, "1,2,3,,", "1,2", r#"1,"2,3"#];
    let found =
        outcomes(&pipeline("{type: delimiter, names: [a, client_ip, c], on_error: dead_letter}"), &block(&lines));
    let expected = [
        json!({"filtered": "delimiter (processor 1)"}),
        json!({"a": "1", "client_ip": r#"x, "y""#, "c": ""}),
        json!({"a": r#""a" b"#, "client_ip": "", "c": ""}),
        json!({"a": "1", "client_ip": "2", "c": "3"}),
        json!({"dead": "delimiter (processor 1): fewer columns than `names`: is `delimiter` right?"}),
        json!({"dead": "delimiter (processor 1): a quote is never closed"}),
    ];
    assert_eq!(found, expected);
    assert_eq!(
        one("{type: delimiter, delimiter: '|~|', quote: '', names: [a, b]}", "\"1|~2|~|3"),
        json!({"a": "\"1|~2", "b": "3"})
    );
    assert_eq!(one(r"{type: delimiter, delimiter: '\t', names: [a, b]}", "1\t2"), json!({"a": "1", "b": "2"}));
}

#[test]
fn a_header_in_another_order_is_an_error() {
    let error = |line| one("{type: delimiter, names: [name, city]}", line)["_error"].take();
    assert!(error("City,Name").as_str().unwrap().contains("another order"));
    assert!(error("city,city").is_null() && error("city,nice").is_null());
}

#[test]
fn surplus_columns_go_to_the_last_name_and_are_an_error_unless_expected() {
    assert_eq!(one("{type: delimiter, names: [a, b], rest: true}", "1,2,3"), json!({"a": "1", "b": "2,3"}));
    let record = one("{type: delimiter, names: [a, b]}", "1,2,3");
    assert!(record["b"] == "2,3" && record["_raw"] == "1,2,3" && record["_error"].is_string(), "{record}");
    // The columns may have shifted, and the secret with them.
    assert!(
        one("[{type: delimiter, names: [a, b, c]}, {type: drop_fields, fields: b}]", "1,1,secret,3")["dead"]
            .is_string()
    );
}

#[test]
fn types_convert_only_what_loses_nothing() {
    let yaml = "{type: kv, types: {a: int, b: int, c: int, d: float, e: float, f: bool, g: int, missing: int}}";
    let text = kept(&pipeline(yaml), &block(&["a=007 b=- c=5.0 d=3 e=1.10 f=Yes g=99999999999999999999"]), json_text)
        .remove(0);
    assert!(text.ends_with(r#""a":7,"b":null,"c":5,"d":3.0,"e":1.10,"f":true,"g":99999999999999999999}"#), "{text}");
    assert_eq!(one("{type: json, types: {a.b: string}}", r#"{"a":{"b":1.50}}"#), json!({"a": {"b": "1.50"}}));
    let error = "kv (processor 1): `a` is not a whole number";
    assert_eq!(one("{type: kv, types: {a: int, b: int}}", "a=1.5 b=2"), json!({"a": "1.5", "b": 2, "_error": error}));
    assert!(one("{type: kv, types: {a: float}, on_error: dead_letter}", "a=NaN")["dead"].is_string());
}

#[test]
fn a_parser_reads_any_field_and_may_keep_it() {
    let line = r#"{"m":"{\"m\":\"inner\",\"n\":1}","o":{"kv":"x=1","p":2}}"#;
    let both = one("[{type: json}, {type: json, field: m}, {type: kv, field: o.kv}, {type: kv, field: absent}]", line);
    assert_eq!(both, json!({"m": "inner", "n": 1, "o": {"p": 2}, "x": "1"}));
    let kept = one("[{type: json}, {type: json, field: m, keep_original: true}]", line);
    assert!(kept["m"] == r#"{"m":"inner","n":1}"# && kept["_parsed_m"] == "inner", "{kept}");
    assert_eq!(one("{type: kv, keep_original: true}", "a=1"), json!({"_raw": "a=1", "a": "1"}));
}

#[test]
fn a_later_parser_takes_what_an_earlier_one_could_not() {
    let found = outcomes(&pipeline("[{type: json}, {type: kv}]"), &block(&[r#"{"a":1}"#, "a=2", "neither"]));
    let neither = json!({"_raw": "neither", "_error": "json (processor 1): not a JSON object"});
    assert_eq!(found, [json!({"a": 1}), json!({"a": "2"}), neither]);
}

#[test]
fn a_time_that_does_not_parse_leaves_the_receive_time() {
    let yaml = "[{type: json}, {type: time, field: t, format: [iso8601, unix]}]";
    let lines = [r#"{"t":1798761600.25}"#, r#"{"t":"+300000-01-01T00:00:00Z"}"#, r#"{"t":1e30}"#, "{}"];
    let found = outcomes(&pipeline(yaml), &block(&lines));
    assert_eq!(found[0], json!({"t": 1798761600.25, "_time": "2027-01-01T00:00:00.250000Z"}));
    assert!(found[1..].iter().all(|record| record.get("_time").is_none() && record["_error"].is_string()), "{found:?}");
}

#[test]
fn blank_lines_are_dropped_but_a_blank_field_costs_no_record() {
    for (yaml, line) in [("{type: json}", " \t"), ("{type: kv}", " "), ("{type: delimiter, names: [a, b]}", ",")] {
        assert!(one(yaml, line)["filtered"].is_string(), "{yaml}");
    }
    let yaml = "[{type: json}, {type: json, field: a}, {type: delimiter, field: b, names: [x, y]}]";
    assert_eq!(one(yaml, r#"{"a":"","b":"x,y"}"#), json!({"a": "", "b": "x,y"}));
}

#[test]
fn lines_that_end_in_cr_alone_are_not_merged_or_dropped() {
    let dhcp = format!("Event ID  Meaning\r{}\r", presets::DHCP_ASSIGN);
    let columns = "{type: delimiter, names: [a, b], rest: true}";
    for (yaml, text) in
        [("{type: kv}", "a=1\ra=2\r"), (columns, "1,2\r3,4\r"), ("{type: preset, name: windows_dhcp}", &dhcp)]
    {
        let record = one(yaml, text);
        assert!(record["_raw"] == text && record["_error"].as_str().unwrap().contains("CR alone"), "{record}");
    }
    assert!(one("{type: preset, name: windows_dhcp}", &dhcp.replace('\r', "\n"))["_error"].is_string());
}

#[test]
fn a_record_cannot_have_endless_fields() {
    for (yaml, text) in
        [("{type: kv}", "a=1 ".repeat(100_000)), ("{type: json}", format!("{{{}", r#""a":1,"#.repeat(100_000)))]
    {
        assert!(one(yaml, &text)["_error"].as_str().unwrap().ends_with("100,000 fields or more"));
    }
}
