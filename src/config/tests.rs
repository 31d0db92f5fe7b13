use std::path::Path;
use std::time::Duration;

use proptest::prelude::*;
use serde::Deserialize;

use super::*;

#[derive(Debug, Deserialize)]
struct Common {
    size: Option<Size>,
    #[serde(default)]
    tags: Vec<String>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Kind {
    Folder { path: LocalPath },
    Server { port: u16, every: Option<Interval>, secure: Option<bool> },
    Nothing,
}

type Sections = Map<Tracked<Both<Common, Kind>>, Name>;

fn read(text: &str) -> Result<Sections, Error> {
    let environment = |name: &str, _| match name {
        "PORT" => Some("8080".to_owned()),
        "EMPTY" => Some(String::new()),
        "SECRET" => Some("hunter2 ${PORT}".to_owned()),
        _ => None,
    };
    from_yaml_in(text, Path::new("/etc/shipq"), &environment)
}

fn refusal(text: &str) -> String {
    read(text).unwrap_err().to_string()
}

#[test]
fn one_mapping_fills_a_struct_and_an_enum() {
    let sections = read("a: {type: Folder, path: ./out, size: 2 MiB, tags: 1.10}\nb: {type: nothing}").unwrap();
    let Both(common, Kind::Folder { path }) = &sections[0].1.value else { panic!() };
    assert_eq!((common.size, &common.tags[..]), (Some(Size::mib(2)), &["1.10".to_owned()][..]));
    assert_eq!(path.to_str(), Some("/etc/shipq/out"));
    assert!(matches!(sections[1].1.1, Kind::Nothing));
}

#[test]
fn a_misspelt_key_gets_its_place_and_the_nearest_of_either_part() {
    assert!(
        refusal("a:\n  type: server\n  port: 1\n  sise: 1")
            .starts_with("line 4, column 3: unknown key `sise`; did you mean `size`?")
    );
    assert!(
        refusal("a:\n  type: server\n  prot: 1")
            .starts_with("line 3, column 3: unknown key `prot`; did you mean `port`?")
    );
    assert!(refusal("a:\n  tpye: server").starts_with("line 2, column 3: unknown key `tpye`; did you mean `type`?"));
    assert!(refusal("a:\n  type: sever").starts_with("line 2, column 9: unknown type `sever`; did you mean `server`?"));
    assert!(refusal("a: {type: nothing, port: 1}").contains("unknown key `port`"));
}

#[test]
fn a_bad_value_gets_its_place() {
    assert!(
        refusal("a:\n  type: server\n  port: 1\n  every: 5")
            .starts_with("line 4, column 10: every: expected a duration")
    );
    assert!(refusal("a:\n  type: server\n  port: 70000").ends_with("9: port: expected a whole number from 0 to 65535"));
    assert!(refusal("a:\n  type: server\n  port:\n\n\nb: 1").starts_with("line 3, column 3: port:"));
    assert!(refusal("a: {type: nothing}\na: {type: nothing}").contains("already on line 1"));
    assert!(refusal("a:\n  type:\u{a0}nothing").starts_with("line 2, column 8: this is a no-break space"));
    assert!(refusal("a: {type: folder, path: {host}}").contains("quote text that starts with `{`"));
    assert!(refusal("../a: {type: nothing}").contains("not a valid name"));
}

#[test]
fn variables_expand_once_and_never_show_in_errors() {
    let text = "a:\n  type: server\n  port: ${PORT}\n  secure: ${NO:-Yes}\n  every: ${EMPTY:-7d}\n  tags: ['${SECRET}', '$${NO}', '${1}']";
    let sections = read(text).unwrap();
    let Both(common, Kind::Server { port, every, secure }) = &sections[0].1.value else { panic!() };
    assert_eq!((*port, every.unwrap().0, *secure), (8080, Duration::from_secs(7 * 86_400), Some(true)));
    assert_eq!(common.tags, ["hunter2 ${PORT}", "${NO}", "${1}"]);
    assert!(!refusal("a:\n  type: server\n  port: ${SECRET}").contains("hunter2"));
    assert!(refusal("a:\n  type: ${NO}").starts_with("line 2, column 9: the environment variable NO is not set"));
}

#[test]
fn variables_need_no_quotes_inside_brackets() {
    let sections = read("a: {type: server, tags: [${NO:-x}/a, ${EMPTY:-}, $${NO}], port: ${PORT}}").unwrap();
    let Both(common, Kind::Server { port: 8080, .. }) = &sections[0].1.value else { panic!() };
    assert_eq!(common.tags, ["x/a", "", "${NO}"]);
    assert!(refusal("a: {type: server, port: ${PORT}, sise: 1}").starts_with("line 1, column 34: unknown key"));
}

#[test]
fn a_value_that_starts_with_an_exclamation_mark_is_not_cut() {
    for value in ["!$flag", "!$flag && $other", "! $flag"] {
        let refusal = refusal(&format!("a:\n  tags: {value}\n\n  type: nothing"));
        assert!(refusal.starts_with("line 2,") && refusal.contains("in quotes"), "{refusal}");
    }
    assert!(read("a: {type: nothing, tags: !!str 5}").is_ok());
}

#[test]
fn a_secret_that_yaml_takes_for_a_key_or_a_section_is_not_repeated() {
    for text in ["a: {type: nothing, tags:hunter2}", "a: {type: nothing, tags: a,hunter2}", "a: hunter2"] {
        let refusal = refusal(text);
        assert!(refusal.starts_with("line 1,") && !refusal.contains("hunter2"), "{refusal}");
    }
    assert!(read("a: {type: nothing, tags: , 'size': }").is_ok());
    assert!(read("a: {type: nothing, x-é: , tags: , size: }").is_ok());
    assert!(
        refusal("a: {type: nothing, x-é: , tags: a,hunter2}").starts_with("line 1, column 35: expected `key: value`")
    );
}

#[test]
fn anchors_merge_and_bombs_are_refused() {
    let sections = read("a: &a {type: server, port: 1}\nb: {<<: *a, port: 2}").unwrap();
    assert!(matches!(sections[1].1.1, Kind::Server { port: 2, .. }));
    let levels = (1..12).map(|n| format!("l{n}: &l{n} [{}]\n", format!("*l{},", n - 1).repeat(9)));
    assert!(refusal(&format!("l0: &l0 x\n{}", levels.collect::<String>())).contains("more than 1000000 values"));
    assert!(refusal(&"[".repeat(100)).contains("nested"));
    assert!(refusal(&format!("a: &a {}\nb: [{}]", "x".repeat(100_000), "*a,".repeat(1000))).contains("64 MiB"));
    let (open, close) = ("[".repeat(40), "]".repeat(40));
    assert!(refusal(&format!("a: &a {open}{close}\nb: {open}*a{close}")).contains("nested"));
}

#[test]
fn a_digest_follows_meaning_and_not_layout() {
    let digest = |text| read(text).unwrap()[0].1.digest;
    assert_eq!(digest("a: {type: server, port: 1}"), digest("# hello\r\na:\r\n  type: server\r\n  port: 1\r\n"));
    assert_ne!(digest("a: {type: server, port: 1}"), digest("a: {type: server, port: 2}"));
}

#[test]
fn a_destination_of_dead_letters_changes_with_those_that_it_masks_for() {
    let digests = |field| {
        let hiding = format!("a: {{type: stdout, processors: [{{type: drop_fields, fields: {field}}}]}}");
        let others = "b: {type: stdout}, failed: {type: stdout, input: dead_letters}";
        let text = format!("tasks: {{t: {{destinations: {{{hiding}, {others}}}}}}}");
        let task = Config::parse(&text, Path::new("/")).unwrap().tasks.0.remove(0).1;
        ["b", "failed"].map(|name| task.destinations.get(name).unwrap().digest)
    };
    let (before, after) = (digests("x"), digests("y"));
    assert!(before[0] == after[0] && before[1] != after[1]);
}

#[test]
fn a_huge_value_is_not_repeated_in_full() {
    let processor = |text| format!("tasks: {{t: {{processors: [{text}]}}}}");
    for (config, cause) in [
        ("{HUGE: 1}".to_owned(), "did you mean"),
        ("data_dir: HUGE/HUGE/HUGE".to_owned(), "longer than 4096 bytes"),
        ("tasks: {HUGE: {}}".to_owned(), "not a valid name"),
        (processor("{type: HUGE}"), "did you mean"),
        (processor("{type: json, keep_original: HUGE}"), "expected true or false"),
        (processor("{type: regex, pattern: (HUGE}"), "bad pattern"),
        (processor("{type: filter, keep: $a == HUGE b HUGE}"), "expected `&&`"),
        (processor("{type: time, timezone: HUGE}"), "use a name such as"),
        (processor("{type: delimiter, names: [HUGE, HUGE]}"), "twice"),
    ] {
        let config = config.replace("HUGE", &"é".repeat(1000));
        let error = Config::parse(&config, Path::new("/")).unwrap_err().to_string();
        assert!(error.len() < 1100 && error.contains(cause), "{error}");
    }
}

#[test]
fn selectors_need_every_entry() {
    let text = "host: {labels: {zone: eu-1, role: web}}\ntasks:\n  a: {selector: {zone: 'eu-*', role: [db, web]}}\n  \
                b: {selector: {zone: eu-1, role: db}}\n  c: {selector: {rack: '*'}}\n  d: {selector: {name: '*'}}";
    let config = Config::parse(text, Path::new("/")).unwrap();
    assert_eq!(config.selected().map(|(name, _)| name.to_string()).collect::<Vec<_>>(), ["a", "d"]);
}

proptest! {
    #![proptest_config(crate::process::testing::seeded(256))]

    #[test]
    fn every_refusal_has_a_place(text in "(a: |type: |server|port: |1|\\{|\\}|\\[|\\]|, |\n|  |- |&x |\\*x|<<: |\\$\\{|'){0,20}") {
        prop_assert!(read(&text).err().is_none_or(|error| error.place.is_some()));
    }
}
