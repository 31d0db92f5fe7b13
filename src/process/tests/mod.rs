mod allocation;
mod fields;
mod json;
mod parsers;
mod pipeline;
mod presets;
mod round_trips;
mod syslog;

use super::testing::*;

/// Every processor, with a line that it has work to do on.
const SAMPLES: &[(&str, &str)] = &[
    ("[]", "a plain \"line\" of text\twith é"),
    ("{type: json}", r#"{"a":"x\n\u00e9\ud83d\ude00","n":-1.5e3,"o":{"p":[1,{"q":null}],"r":true},"_time":1,"a":7}"#),
    ("{type: json, types: {n: float, o.p.0: string, s: int}}", r#"{"n": 5, "s": "12", "o": {"p": [1, 2]}}"#),
    (r"{type: regex, pattern: '(?<level>[A-Z]+) (?<rest>.*)'}", "12:00 WARN disk é full"),
    (r"{type: regex, pattern: '(?<=id=)(?<id>\d+)(?!\d)'}", "user id=4711 left"),
    ("{type: kv}", r#"level=info msg="a \"b\" c" debug path='/a b' n=1"#),
    ("{type: kv, pair_separator: ';', value_separator: '::'}", r#"a::1; b:: "x;y" ;c::é"#),
    (r"{type: kv, pattern: '(\w+)\[(.*?)\]'}", "took[15ms],id[],n[é]"),
    ("{type: delimiter, names: [a, b, c]}", r#"1,"x, ""y""",é"#),
    ("{type: delimiter, delimiter: '→', quote: '´', names: [a, b]}", "´1→´´2´→é"),
    ("{type: preset, name: nginx}", presets::COMBINED),
    ("{type: preset, name: nginx}", presets::NGINX_ERROR),
    ("{type: preset, name: apache, timezone: Europe/Paris}", presets::APACHE_ERROR),
    ("{type: preset, name: windows_dns}", presets::DNS_REPLY),
    ("{type: preset, name: windows_dhcp}", presets::DHCP_ASSIGN),
    ("{type: preset, name: syslog}", syslog::RFC3164),
    ("{type: preset, name: syslog}", syslog::RFC5424),
    ("{type: time, field: _raw}", "2027-01-01T05:54:55.305+01:00"),
    ("{type: time, field: _raw, format: unix_ms}", "1798761600123.5"),
    (
        "{type: time, field: _raw, format: '%a %b %e %I:%M:%S%.f %p %Z', timezone: Asia/Shanghai}",
        "Fri Jan  1 05:54:55.3 PM CST",
    ),
    (
        "[{type: json}, {type: filter, keep: '$a.b >= 2 && ($l = ^W || !$x) && $n != 4.5'}]",
        r#"{"a":{"b":"3"},"l":"W\u0041","n":7}"#,
    ),
    ("[{type: json}, {type: add_fields, fields: {k: '{a}-{b|{_labels.team}}-{_time:%Y}'}}]", r#"{"a":12}"#),
    ("[{type: json}, {type: rename_fields, fields: {a: b, o.p: q, _host: host}}]", r#"{"a":1,"o":{"p":"é","r":2}}"#),
    (
        "[{type: json}, {type: drop_fields, fields: [a, o.p, _path], pattern: ^x}]",
        r#"{"a":1,"xy":2,"o":[{"p":1,"r":2}]}"#,
    ),
    ("[{type: json}, {type: keep_fields, fields: [a, o.p]}]", r#"{"a":1,"xy":2,"o":{"p":1,"r":2}}"#),
    (
        r"[{type: json, keep_original: true}, {type: redact, pattern: '(\d)\d{3}', with: '$1#'}]",
        r#"{"a":"pin 1234 é","o":{"p":[56789,"\u00e9 4321"]}}"#,
    ),
    ("[{type: json}, {type: split, field: o.p}, {type: split, field: t}]", r#"{"t":"a,b","o":{"p":[1,{"q":"é"}]}}"#),
];

#[test]
fn no_mangled_line_panics_or_gives_bad_output() {
    let mut rng = fastrand::Rng::with_seed(4);
    for (yaml, sample) in SAMPLES {
        let lines: Vec<_> = (0..1000).map(|_| mutate(sample, &mut rng)).collect();
        let mut seen = vec![false; lines.len()];
        pipeline(yaml).worker().run(&block(&lines), |index, outcome| {
            seen[index] = true;
            let super::Outcome::Keep(record) = outcome else { return };
            let text = json_text(record);
            let parsed: std::collections::HashMap<String, &serde_json::value::RawValue> =
                serde_json::from_str(&text).unwrap_or_else(|error| panic!("{yaml}: {error}: {text}"));
            assert!(!text.contains(['\n', '\r']), "{text}");
            assert_eq!(parsed.len(), record.fields().count(), "a key is doubled or lost in {text}");
        });
        assert!(seen.iter().all(|seen| *seen), "{yaml} lost a record");
    }
}
