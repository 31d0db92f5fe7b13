use proptest::prelude::*;

use super::{GaveUp, Pattern};
use crate::process::testing::seeded;

fn pattern(text: &str) -> Pattern {
    text.parse().unwrap()
}

fn captures<'t>(pattern: &Pattern, text: &'t str) -> Result<Option<Vec<Option<&'t str>>>, GaveUp> {
    let mut groups = pattern.groups();
    let matched = pattern.captures(text, &mut groups)?;
    Ok(matched.then(|| (0..pattern.group_names().len()).map(|group| groups.get(text, group)).collect()))
}

#[test]
fn look_around_and_back_references_work() {
    let names = pattern(r"^(?!debug\.log$).*\.log$");
    assert!(names.is_match("app.log") && names.is_match("日誌.log") && names.is_match_bytes(b"\xff.log"));
    assert!(!names.is_match("debug.log") && !names.is_match("app.log\n") && !names.is_match(""));
    let repeated = pattern(r"(?x) (?<word>\w+) \s \k<word> # a comment");
    assert_eq!(repeated.group_names(), [None, Some("word".into())]);
    assert_eq!(captures(&repeated, "a été été"), Ok(Some(vec![Some("été été"), Some("été")])));
}

#[test]
fn where_the_engines_differ_pcre_is_followed() {
    assert!(pattern(r"^\<(\d+)\>").is_match("<13>"));
    assert!(!pattern("^a++a").is_match("aaa"));
    assert!(pattern("^[a&&b]$").is_match("&"));
    assert!(pattern(r"\[([^[\]]+)\]").is_match("[x]"));
    assert!(pattern(r"^a\vb[\v]$").is_match("a\nb\r") && pattern("(?x) a [ b] c").is_match("a c"));
    assert_eq!(captures(&pattern(r"<(?:\w|(?R))*>"), "<a<b>>"), Ok(Some(vec![Some("<a<b>>")])));
    assert!("(?-u).".parse::<Pattern>().is_err());
    assert!(pattern("^a.c$").is_match_bytes(b"a\xffc"));
}

#[test]
fn posix_classes_hold_the_same_characters_in_both_engines() {
    let others = "ªÉéßǅЖ日٣²Ⅷ€«‿😀０Ａｆｇ\u{301}\u{903}\u{61c}\u{180e}\u{200b}\u{2003}\u{2028}\u{2066}\u{e000}";
    let texts = Vec::from_iter(('\0'..='\u{ad}').chain(others.chars()).map(String::from));
    for name in "alnum alpha ascii blank cntrl digit graph lower print punct space upper word xdigit".split(' ') {
        for class in [format!("[[:{name}:]]"), format!("[a[:^{name}:]]")] {
            let (linear, backtracking) = (pattern(&class), pattern(&format!("(?={class})")));
            assert!(linear.linear.is_some() && backtracking.linear.is_none());
            let differing =
                Vec::from_iter(texts.iter().filter(|text| linear.is_match(text) != backtracking.is_match(text)));
            assert!(differing.is_empty(), "{class}: {differing:?}");
        }
    }
    assert_eq!(captures(&pattern("é=[[:upper:]][[:lower:]]+"), "1 é=Zoë"), Ok(Some(vec![Some("é=Zoë")])));
}

#[test]
fn a_pattern_that_backtracks_badly_still_gets_the_right_answer() {
    let text = format!("{}!", "a".repeat(5000));
    assert_eq!(captures(&pattern("^(a|aa)+$"), &text), Ok(None));
    assert_eq!(captures(&pattern("^(?:(a|aa)+b|a+(!))"), &text), Ok(Some(vec![Some(&*text), None, Some("!")])));
}

#[test]
fn one_that_only_a_backtracker_can_run_gives_up() {
    let text = format!("{}!", "a".repeat(5000));
    assert_eq!(captures(&pattern("(?=a)(a|aa)+$"), &text), Err(GaveUp));
    // No single attempt is long here, but there are two million of them.
    assert_eq!(pattern(r"(?=\w+\s)\w").try_is_match(&"a".repeat(2 << 20)), Err(GaveUp));
}

#[test]
fn a_long_text_is_searched_to_its_end() {
    let text = format!("{} pw=secret", "word ".repeat(200_000));
    assert_eq!(captures(&pattern(r"(?<=pw=)\S+"), &text), Ok(Some(vec![Some("secret")])));
    let lazy = captures(&pattern(r"^(?!#).*?=(\w+)$"), &text);
    assert_eq!(lazy.map(|groups| groups.unwrap()[1]), Ok(Some("secret")));
}

#[test]
fn anchors_are_told_from_their_look_alikes() {
    assert!(["^a", "a$", r"\\$", r"\[^", r"a\z"].iter().all(|text| pattern(text).has_anchor()));
    assert!(["[^a]", r"\$\^", r"\bx"].iter().all(|text| !pattern(text).has_anchor()));
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn both_engines_find_the_same_groups(texts in prop::collection::vec("[ab1é٣ =\n]{0,12}", 8), choice in 0..6_usize) {
        static PAIRS: std::sync::LazyLock<Vec<(Pattern, regex::Regex)>> = std::sync::LazyLock::new(|| {
            [r"(\w+)=(\S*)", r"^(a|ab)(.*?)(\d)?$", r"\b(\D)\s+", "(?i)(É+)|(B)", r"(?m)^([^=]*)$", "a*"]
                .map(|text| (pattern(text), regex::Regex::new(text).unwrap())).into()
        });
        let (ours, theirs) = &PAIRS[choice];
        for text in &texts {
            let expected = theirs.captures(text).map(|all| all.iter().map(|group| group.map(|group| group.as_str())).collect());
            prop_assert_eq!(captures(ours, text), Ok(expected));
            let mut found = Vec::new();
            ours.each_match(text, &mut ours.groups(), |groups| found.extend(groups.range(0))).unwrap();
            let expected: Vec<_> = theirs.find_iter(text).map(|found| found.range()).filter(|range| !range.is_empty()).collect();
            prop_assert_eq!(found, expected);
        }
    }
}
