use proptest::prelude::*;

use super::Expr;
use crate::process::testing::{mutate, seeded, with_json};

const RECORD: &str = r#"{"level":"WARN","ip":"10.25.1.1","status":404,"code":" 500","ratio":0.50,"flag":false,"zero":"0",
    "nothing":null,"user":{"name":"Bob"},"id":9007199254740993,"odd key":"a \"b\" \\ c","t":"2027-01-01T01:00:00+01:00"}"#;
const FULL: &str = r#"($level = "^ERROR|WARN$" || $ip != 10.25.) && ($status >= 400 || !$flag) && $user.name = ^B."#;

fn holds(text: &str) -> bool {
    let expr: Expr = text.parse().unwrap_or_else(|error| panic!("{error}"));
    with_json(RECORD, |record| expr.matches(record))
}

#[test]
fn true_tests_hold() {
    let tests = [
        FULL,
        "$level=AR&&$level==WARN&&$level=ERROR|WARN",
        "$status = 404.0 && $status != 40 && $status = '40' && $status < 1e3 && $status > -1",
        "$code = 500 && $code > 99 && $code > $status && $ratio = .5 && $ratio == 0.50",
        "$id = 9007199254740993 && $id != 9007199254740992",
        "$level != 5 && $ip = ^10\\.25\\.[0-9] && $ip = 10.",
        "$user && $status && !$flag && !$zero && !$nothing && $flag = false",
        "$missing != x && $missing != 1 && !$missing && !($missing = '')",
        r#"$"odd key" == "a \"b\" \\ c" && $'odd key' = "\"b\"\s\\""#,
        "$_time > 2027-01-01 && $t <= '2027-01-01 00:00' && $_labels.team == payments",
        "$flag && $flag || $status",
        &format!("{}$status{}", "(".repeat(64), ")".repeat(64)),
    ];
    tests.iter().for_each(|test| assert!(holds(test), "{test}"));
}

#[test]
fn false_tests_fail() {
    let missing = ["= x", "= ''", "== ''", "= 0", "< 1", "<= 1", "> 1", ">= 1", "", "= $missing"];
    for test in missing {
        assert!(!holds(&format!("$missing {test}")) && !holds(&format!("$nothing {test}")), "{test}");
    }
    for test in
        ["$level == WAR", "$level = warn", "$status = 40", "$level < 5", "$level >= 5", "$flag && ($flag || $status)"]
    {
        assert!(!holds(test), "{test}");
    }
}

#[test]
fn errors_point_at_the_column() {
    let cases = [
        ("", 1, "expected a field"),
        ("level = x", 1, "expected a field"),
        ("$é = ", 6, "expected a value"),
        ("$a = two words", 10, "needs quotes"),
        ("$a === 1", 6, "expected a value"),
        ("$a =~ x", 5, "expected a value"),
        ("$a & $b", 4, "expected `&&`"),
        ("($a || $b", 10, "expected `)`"),
        ("$a)", 3, "closes nothing"),
        ("$a = \"x", 6, "never closed"),
        ("$a > soon", 6, "needs a number"),
        ("$a && $b = [x", 12, "bad pattern"),
        (&"(".repeat(100_000), 66, "nested more than 64"),
    ];
    for (text, column, cause) in cases {
        let error = text.parse::<Expr>().unwrap_err().to_string();
        assert!(error.contains(&format!("column {column}: ")) && error.contains(cause), "{error:.200}");
        assert_eq!(error.lines().last().unwrap().len(), 4 + column);
    }
}

/// An expression, how tightly its outermost operator binds, and its value.
fn any_expression() -> impl Strategy<Value = (String, u8, bool)> {
    let space = || prop::sample::select(vec!["", " ", " \n "]);
    let comparison = (0..6_usize, 400..410_i64, space()).prop_map(|(operator, number, space)| {
        let value = [404 == number, 404 != number, 404 < number, 404 <= number, 404 > number, 404 >= number][operator];
        (format!("$status{space}{}{space}{number}", ["=", "!=", "<", "<=", ">", ">="][operator]), 2, value)
    });
    let fixed = prop::sample::select(vec![
        ("$flag", false),
        ("$user.name", true),
        ("$level == 'WARN'", true),
        ("$x == y", false),
    ]);
    let leaf = prop_oneof![comparison, fixed.prop_map(|(text, value)| (text.to_owned(), 2, value))];
    leaf.prop_recursive(5, 40, 2, move |inner| {
        (inner.clone(), inner, 0..3_u8, space()).prop_map(|(left, right, binding, space)| {
            let wrap = |(text, own, _): &(String, u8, bool)| {
                if *own < binding { format!("({space}{text})") } else { text.clone() }
            };
            match binding {
                0 => (format!("{}{space}||{space}{}", wrap(&left), wrap(&right)), 0, left.2 || right.2),
                1 => (format!("{}{space}&&{space}{}", wrap(&left), wrap(&right)), 1, left.2 && right.2),
                _ => (format!("!{space}{}", wrap(&left)), 2, !left.2),
            }
        })
    })
}

proptest! {
    #![proptest_config(seeded(500))]

    #[test]
    fn a_printed_tree_evaluates_to_its_value((text, _, value) in any_expression()) {
        prop_assert_eq!(holds(&text), value, "{}", text);
    }

    #[test]
    fn mangled_text_parses_or_is_refused_with_a_column(seed: u64) {
        let text = String::from_utf8_lossy(&mutate(FULL, &mut fastrand::Rng::with_seed(seed))).into_owned();
        match text.parse::<Expr>() {
            Ok(_) => prop_assert_ne!(holds(&text), holds(&format!("!({text})"))),
            Err(error) => prop_assert!(error.to_string().starts_with("bad expression at column ")),
        }
    }
}
