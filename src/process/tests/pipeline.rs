use serde_json::json;
use shipq_storage::{Block, Letter, RecordId};

use super::*;
use crate::process::{Pipeline, ProcessorConfig};
use crate::record::{Format, Record};

fn for_destination(task: &str, when: Option<&str>, own: &str) -> Pipeline {
    Pipeline::new(&processors(task), when.map(|when| when.parse().unwrap()).as_ref(), &processors(own), ambient())
        .unwrap()
}

fn letter(part: Option<u32>, reason: &str) -> Letter {
    let id = RecordId { epoch: 1, record: 7, part, rewinds: 0 };
    Letter { id, destination: "lake".into(), reason: reason.into(), time_us: RECEIVED_US + 1 }
}

fn text(record: &Record<'_>) -> Vec<u8> {
    let mut out = Vec::new();
    record.write_text(&mut out);
    out
}

#[test]
fn when_is_tested_between_the_processors_of_the_task_and_of_the_destination() {
    let pipeline = for_destination("{type: kv}", Some("$a = 1"), "{type: drop_fields, fields: a}");
    let found = outcomes(&pipeline, &block(&["a=1 b=1", "a=2 b=2"]));
    assert_eq!(found, [json!({"b": "1"}), json!({"filtered": "when (destination)"})]);
}

#[test]
fn unparsed_text_is_held_back_wherever_it_could_leak() {
    let bad = block(&[r#"{"pw":"secret""#]);
    let dead = [json!({"dead": "json (processor 1): the text ends too early"})];
    for own in ["{type: drop_fields, fields: pw}", "{type: keep_fields, fields: a}", "{type: redact, fields: pw}"] {
        assert_eq!(outcomes(&for_destination("{type: json}", None, own), &bad), dead);
        assert!(outcomes(&for_destination("{type: json, on_error: keep}", None, own), &bad)[0]["_error"].is_string());
    }
    assert_eq!(outcomes(&pipeline("{type: json}").hiding_fields([]), &bad), dead);
    assert_eq!(outcomes(&pipeline("{type: json, on_error: drop}"), &bad), [json!({"filtered": "json (processor 1)"})]);
}

#[test]
fn text_output_is_the_line_itself_until_that_would_show_too_much() {
    let written = |yaml| String::from_utf8(kept(&pipeline(yaml), &block(&["a=1,2 pw=x"]), text).remove(0)).unwrap();
    assert_eq!(written("{type: kv}"), "a=1,2 pw=x");
    assert_eq!(written("{type: redact, pattern: x}"), "a=1,2 pw=***");
    assert!(written("[{type: kv}, {type: drop_fields, fields: pw}]").ends_with(r#".log","a":"1,2"}"#));
    assert!(written("[{type: kv}, {type: split, field: a}]").ends_with(r#""a":"1","pw":"x"}"#));
}

#[test]
fn raw_bytes_stay_untouched_except_in_json() {
    let block = block_from(Format::Bytes, &[], &[b"a\xff"]);
    assert_eq!(kept(&pipeline("[]"), &block, text), [b"a\xff"]);
    assert_eq!(outcomes(&pipeline("[]"), &block), [json!({"_raw": "a\u{fffd}", "_error": "invalid UTF-8"})]);
}

#[test]
fn a_record_of_fields_brings_its_origin_and_id() {
    let line = r#"{"_time":5,"_host":"far","_shipq_id":"00000000000000ab-9","unit":"x","message":"a=1"}"#;
    let block = block_from(Format::Fields, &[("_host", "web-1")], &[line, "{}"]);
    let first = json!({"_time": "1970-01-01T00:00:00.000005Z", "_host": "far", "unit": "x", "a": "1"});
    assert_eq!(outcomes(&pipeline("{type: kv}"), &block), [first, json!({})]);
    let ids = kept(&pipeline("[]"), &block, |record| (record.id().record, record.queue_id().record));
    assert_eq!(ids, [(9, 0), (1, 1)]);
    let rewound = Letter { id: RecordId { rewinds: 1, ..RecordId::default() }, ..letter(None, "refused") };
    let block = block_from(Format::Fields, &[], &[line]).with_letters(vec![rewound]);
    assert_eq!(kept(&pipeline("[]"), &block, |record| record.id().to_string()), ["00000000000000ab-9-r1000"]);
}

#[test]
fn a_replayed_sibling_comes_alone_and_with_its_id() {
    let pipeline = pipeline("[{type: split, delimiter: ' '}, {type: split}]");
    let siblings = |block: &Block| kept(&pipeline, block, |record| (record.id().part, text(record)));
    let replay = |part| siblings(&block(&["a,b c,d"]).with_letters(vec![letter(part, "refused")]));
    let all = siblings(&block(&["a,b c,d"]));
    assert_eq!(all.iter().map(|(_, text)| text[0]).collect::<Vec<_>>(), b"abcd");
    for sibling in &all {
        assert_eq!(replay(sibling.0), std::slice::from_ref(sibling));
    }
    // One that was refused between the two splits.
    assert_eq!(replay(Some(1)), all[2..]);
    assert_eq!(replay(None), all);
    let letters = [all[0].0, all[2].0, all[3].0, Some(9), all[1].0].map(|part| letter(part, "refused"));
    let together = siblings(&block(&["a,b c,d"; 5]).with_letters(letters.into()));
    assert_eq!(together, [0, 2, 3, 1].map(|sibling| all[sibling].clone()));

    let failing =
        super::pipeline("[{type: split, delimiter: ' '}, {type: split}, {type: json, on_error: dead_letter}]");
    let mut refused = Vec::new();
    failing.worker().run(&block(&["a,b c,d"]).with_letters(vec![letter(Some(1), "refused")]), |_, outcome| {
        if let crate::process::Outcome::Dead { part, .. } = outcome {
            refused.push(part);
        }
    });
    assert_eq!(refused, [all[2].0, all[3].0]);
}

#[test]
fn dead_letters_ship_unparsed_but_redacted_as_the_task_redacts() {
    let block = block(&["card=4111 {"]).with_letters(vec![letter(None, "bad value 4111")]);
    let shipped = |task| {
        outcomes(&Pipeline::for_dead_letters(&processors(task), None, &[], ambient()).unwrap(), &block).remove(0)
    };
    let expected = json!({
        "_time": "2027-01-02T00:00:00.000001Z", "raw": "card=*** {", "reason": "bad value ***", "destination": "lake",
        "source": "files", "record_id": "0000000000000001-7",
    });
    assert_eq!(
        shipped(r"[{type: json}, {type: filter, keep: $x}, {type: redact, fields: card, pattern: '\d{4}'}]"),
        expected
    );
    for unlocatable in [r"{type: redact, fields: card, pattern: '^\d+$'}", "{type: redact, fields: card}"] {
        assert_eq!(shipped(unlocatable)["raw"], "***");
    }
}

#[test]
fn dead_letters_do_not_show_what_the_task_removes() {
    let raw = |task: &str, line: &str| {
        let pipeline = Pipeline::for_dead_letters(&processors(task), None, &[], ambient()).unwrap();
        outcomes(&pipeline, &block(&[line]).with_letters(vec![letter(None, "refused")])).remove(0)["raw"].take()
    };
    let keyed = "[{type: json}, {type: time}, {type: rename_fields, fields: {old: pw}},
        {type: drop_fields, fields: [pw, user.card, time], pattern: ^tmp_}]";
    for (line, shipped) in [
        (r#"{"time":1,"pw":"a\", b","n":1"#, r#"{"time":1,"pw":"***","n":1"#),
        (
            r#"{"user":{"card": [4, {"a":"}"}]},"old":7,"tmp_é":"cut"#,
            r#"{"user":{"card": ***},"old":***,"tmp_é":"***""#,
        ),
        (r#"{"pw":"un"escaped", "n":1}"#, r#"{"pw":"***""#),
        (r#"{"m":"{\"pw\":\"a, b\"}"}"#, r#"{"m":"{\"pw***"#),
        (r#"{"m":"bad pw: again","pw":"a,b","n":1"#, r#"{"m":"bad pw: ***"#),
        ("pw=a,b n=1 pw='c d'", "pw=*** n=1 pw=***"),
        ("the pw is secret", "the pw***"),
        ("not json, no pwd", "not json, no pwd"),
    ] {
        assert_eq!(raw(keyed, line), shipped);
    }
    let columns = |dropped| format!("[{{type: delimiter, names: [a, b]}}, {{type: drop_fields, fields: {dropped}}}]");
    assert_eq!([raw(&columns("b"), "1,2"), raw(&columns("_path"), "1,2")], ["***", "1,2"]);
    assert_eq!(raw("[{type: json}, {type: keep_fields, fields: a}]", "{"), "***");
}

/// The letter that the destination `failed` of this task ships.
fn shipped_letter(task: &str, block: Block) -> serde_json::Value {
    let task: crate::config::Task = crate::config::from_yaml(task, "/".as_ref()).unwrap();
    let pipeline = task.pipeline(Some(task.destinations.get("failed").unwrap())).unwrap();
    outcomes(&pipeline, &block.with_letters(vec![letter(None, "refused")])).remove(0)
}

#[test]
fn letters_of_a_destination_that_is_gone_do_not_show_what_any_other_hides() {
    let raw = |options| {
        let task = format!(
            r"
            processors: [{{type: json}}, {{type: rename_fields, fields: {{old: new}}}}]
            destinations:
              a: {{type: stdout, processors: [{{type: drop_fields, fields: new}}]}}
              b: {{type: stdout, processors: [{{type: redact, fields: m, pattern: '\d{{4}}'}}]}}
              c: {{type: parquet, path: c, columns: {{pw: {{enabled: false}}}}}}
              failed: {{type: stdout, input: dead_letters, {options}}}"
        );
        shipped_letter(&task, block(&[r#"{"old":1,"m":"pin 1234","PW":2,"n":3"#]))["raw"].take()
    };
    assert_eq!(raw(""), r#"{"old":***,"m":"pin ***","PW":***,"n":3"#);
    assert_eq!(raw("unmasked: true"), r#"{"old":1,"m":"pin 1234","PW":2,"n":3"#);
}

#[test]
fn a_letter_is_masked_only_for_the_task_and_the_destination_that_refused_it() {
    let task = r"
        processors: [{type: json}, {type: drop_fields, fields: a}, {type: redact, pattern: secret}]
        destinations:
          lake: {type: parquet, path: lake, columns: {b: {enabled: false}}}
          brief: {type: stdout, processors: [{type: keep_fields, fields: b}]}
          failed: {type: stdout, input: dead_letters}";
    let letter = shipped_letter(task, block(&[r#"{"a":1,"b":2,"c":"my secret"}"#]));
    assert_eq!(letter["raw"], r#"{"a":***,"b":***,"c":"my ***"}"#);
}

fn letter_after(processors: &str, block: Block) -> serde_json::Value {
    let failed = "destinations: {failed: {type: stdout, input: dead_letters}}";
    shipped_letter(&format!("processors: [{processors}]\n{failed}"), block)
}

#[test]
fn escapes_in_a_dead_letter_do_not_hide_a_match() {
    let raw =
        |line| letter_after(r#"{type: json}, {type: redact, pattern: 'pw="\w+"|\d{4}'}"#, block(&[line]))["raw"].take();
    assert_eq!(raw(r#"{"m":"pw=\"secret\"""#), "***");
    assert_eq!(raw(r#"{"m":"a\tb 1234"#), r#"{"m":"a\tb ***"#);
}

#[test]
fn a_dead_letter_does_not_show_the_hidden_fields_of_its_source() {
    let format = Format::Syslog { protocol: Default::default(), on_error: None };
    let from_peer = || block_from(format, &[("peer", "192.0.2.1")], &["<13>Jan  1 05:00:00 box app: hi"]);
    let dropped = letter_after("{type: drop_fields, fields: [peer, hostname]}", from_peer());
    assert!(dropped.get("peer").is_none() && dropped["raw"] == "***", "{dropped}");
    assert_eq!(letter_after(r"{type: redact, fields: peer, pattern: '\d+$'}", from_peer())["peer"], "192.0.2.***");
    assert_eq!(letter_after(r"{type: redact, pattern: '192\S+'}", from_peer())["peer"], "***");
}

#[test]
fn a_parsed_dead_letter_is_masked_as_text_too() {
    let (task, own) = (processors("{type: drop_fields, fields: pw}"), processors("{type: kv}"));
    let pipeline = Pipeline::for_dead_letters(&task, None, &own, ambient()).unwrap();
    assert_eq!(kept(&pipeline, &block(&["pw=secret"]).with_letters(vec![letter(None, "refused")]), text), [b"pw=***"]);
}

#[test]
fn a_pattern_that_gives_up_lets_nothing_through_unchecked() {
    let line = format!("{}!", "a".repeat(60));
    for yaml in [r"{type: redact, pattern: '^(?=a)(a|aa)+$'}", r#"{type: filter, keep: '$_raw != "^(?=a)(a|aa)+$"'}"#] {
        assert!(one(yaml, &line)["dead"].as_str().unwrap().ends_with("backtracks too much on this text"));
    }
}

#[test]
fn a_mistake_in_a_processor_is_refused_with_its_line() {
    let cases = [
        ("{type: regex, pattern: '(?<a>x'}", "missing closing parenthesis at column 7"),
        ("{type: regex, pattern: '(a)(b)', names: [a]}", "1 names, but the pattern has 2 groups"),
        ("{type: regex, pattern: '(a)'}", "makes no fields"),
        ("{type: kv, pattern: '(a)'}", "a key group and a value group"),
        ("{type: delimiter, names: [a, a]}", "`a` twice"),
        ("{type: delimiter, names: [a], delimiter: ''}", "can't be empty"),
        ("{type: preset, name: ngnix}", "nginx"),
        ("{type: json, keep_orignal: true}", "keep_original"),
        ("{type: json, when: $a = }", "column 5: expected a value"),
        ("{type: time, format: yyyy-mm-dd}", "day with no month"),
        ("{type: time, timezone: Mars/Olympus}", "unknown time zone"),
        ("{type: add_fields, fields: {a: '{b'}}", "expected `}`"),
        ("{type: rename_fields, fields: {a: _time}}", "`time` processor"),
        ("{type: drop_fields}", "give `fields` or `pattern`"),
        ("{type: redact}", "give `fields`"),
    ];
    for (processor, cause) in cases {
        let yaml = format!("- {{type: json}}\n- {processor}");
        let error = crate::config::from_yaml::<Vec<ProcessorConfig>>(&yaml, "/".as_ref()).unwrap_err();
        assert!(error.message.contains(cause) && error.place.unwrap().line == 2, "{processor}: {error}");
    }
}
