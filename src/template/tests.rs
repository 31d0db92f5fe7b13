use std::path::{Component, Path};

use proptest::prelude::*;

use super::{Escape, Template};
use crate::process::testing::{mutate, seeded, with_json};

fn render(template: &str, escape: Escape, record: &str) -> (String, bool) {
    let template: Template = template.parse().unwrap();
    with_json(record, |record| {
        let mut out = String::new();
        let complete = template.render(record, escape, &mut out);
        (out, complete)
    })
}

#[test]
fn fields_defaults_and_times_are_filled_in() {
    let record = r#"{"a":"x/y","n":1.50,"e":"","z":null,"o":{"p":true}}"#;
    let text = render("{{{a}}} {n} {o.p} {e|d} {z|{m|{a}!}}{m|}", Escape::None, record);
    assert_eq!(text, ("{x/y} 1.50 true d x/y!".into(), true));
    assert_eq!(render("{_time:%Y/%m}/{a}/{m|a/b}/{m}", Escape::Path, record), ("2027/01/x%2Fy/a/b/_".into(), false));
}

#[test]
fn a_template_knows_its_fixed_part() {
    let [fixed, mixed, bare] = ["a{{b", "logs/{x}/y", "{x}"].map(|text| text.parse::<Template>().unwrap());
    assert_eq!([&fixed, &mixed, &bare].map(Template::as_literal), [Some("a{b"), None, None]);
    assert_eq!([&mixed, &bare].map(Template::prefix), ["logs/", ""]);
}

#[test]
fn mistakes_are_refused_with_their_column() {
    for (text, column) in
        [("a{b", 4), ("a}b", 2), ("é{}", 2), ("{a|{b}", 7), ("{a{b}}", 3), ("{_time:%}", 1), (&"{a|".repeat(99), 49)]
    {
        let error = text.parse::<Template>().unwrap_err().to_string();
        assert!(error.ends_with(&format!("at column {column}")), "{error}");
    }
}

proptest! {
    #![proptest_config(seeded(1000))]

    #[test]
    fn mangled_text_renders_or_is_refused_with_a_column(seed: u64) {
        let mangled = mutate("x{{ {a|{o.p|d}}/{_time:%Y-%m} }}", &mut fastrand::Rng::with_seed(seed));
        let text = String::from_utf8_lossy(&mangled);
        match text.parse::<Template>() {
            Ok(template) => {
                let (rendered, _) = render(&text, Escape::Url, r#"{"a":"?"}"#);
                prop_assert!(rendered.starts_with(template.prefix()) && !rendered.contains('?'));
            }
            Err(error) => prop_assert!(error.to_string().contains(" at column ")),
        }
        let plain: Template = text.replace('{', "{{").replace('}', "}}").parse().unwrap();
        prop_assert_eq!(plain.as_literal(), Some(&*text));
    }

    #[test]
    fn no_value_escapes_its_place(value in prop_oneof!["[./\\\\%2eE?#@: \\x00\na]{0,5}", "\\PC{0,200}"]) {
        let escaped = |escape: Escape| {
            let mut out = String::new();
            escape.apply(&value, &mut out);
            out
        };
        let segment = escaped(Escape::Path);
        prop_assert!(matches!(Path::new(&segment).components().collect::<Vec<_>>()[..], [Component::Normal(_)]));
        prop_assert!(segment.len() <= 128 && !segment.starts_with('.') && !segment.contains(['/', '\0']));

        let url = url::Url::parse(&format!("http://localhost/a/{}/b", escaped(Escape::Url))).unwrap();
        prop_assert_eq!(url.path(), format!("/a/{}/b", escaped(Escape::Url)));

        let name = escaped(Escape::Name);
        prop_assert!(!["", ".", ".."].contains(&&*name) && name.bytes().all(|c| c.is_ascii_alphanumeric() || b"-._".contains(&c)));
    }
}
