//! Ruling out rows unread, from what is known of their columns.

use std::cmp::Ordering;

use parquet::basic::LogicalType;
use parquet::basic::TimeUnit::MICROS;
use parquet::file::metadata::{ColumnChunkMetaData, RowGroupMetaData};
use parquet::file::statistics::Statistics;

use crate::expr::{Comparison, Node, Number, Test};

/// What the values of a field are, in some rows.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Bounds<'a> {
    Unknown,
    /// There are none.
    Absent,
    /// All are this text.
    Only(&'a str),
    Text(&'a [u8], &'a [u8]),
    Numbers(Number, Number),
    Times(i64, i64),
}

/// Whether the expression can be true of any row. `bounds` tells about a field.
pub fn may_hold<'a>(node: &Node, bounds: &impl Fn(&str) -> Bounds<'a>) -> bool {
    match node {
        Node::Any(nodes) => nodes.iter().any(|node| may_hold(node, bounds)),
        Node::All(nodes) => nodes.iter().all(|node| may_hold(node, bounds)),
        Node::Not(_) => true,
        Node::Test(path, test) => match (bounds(path.as_str()), test) {
            (Bounds::Absent, _) => false,
            (Bounds::Only(value), Test::Exactly(text)) => value == text,
            (Bounds::Only(value), Test::Search(pattern)) => pattern.try_is_match(value).unwrap_or(true),
            (Bounds::Only(value), Test::Number(comparison, number)) => {
                Number::parse(value.trim_ascii()).is_some_and(|value| comparison.holds(value.compare(*number)))
            }
            (Bounds::Text(min, max), Test::Exactly(text)) => (min..=max).contains(&text.as_bytes()),
            (Bounds::Numbers(min, max), Test::Number(comparison, number)) => {
                reaches(*comparison, min.compare(*number), max.compare(*number))
            }
            (Bounds::Times(min, max), Test::Time(comparison, time)) => {
                reaches(*comparison, min.cmp(time), max.cmp(time))
            }
            _ => true,
        },
    }
}

/// Whether the comparison holds somewhere between two values that stand so to its operand.
fn reaches(comparison: Comparison, min: Ordering, max: Ordering) -> bool {
    comparison.holds(min) || comparison.holds(max) || (min.is_lt() && max.is_gt())
}

/// What a row group's statistics say of a field.
pub fn bounds_in<'a>(group: &'a RowGroupMetaData, field: &str) -> Bounds<'a> {
    let top_name = |chunk: &'a ColumnChunkMetaData| chunk.column_path().parts()[0].as_str();
    let is_parent = |name: &str| field.strip_prefix(name).is_some_and(|rest| rest.starts_with('.'));
    if group.columns().iter().map(top_name).any(is_parent) {
        return Bounds::Unknown;
    }
    group.columns().iter().find(|chunk| top_name(chunk) == field).map_or(Bounds::Absent, |chunk| {
        let is_flat = chunk.column_path().parts().len() == 1;
        bounds_of(chunk).filter(|_| is_flat).unwrap_or(Bounds::Unknown)
    })
}

fn bounds_of(chunk: &ColumnChunkMetaData) -> Option<Bounds<'_>> {
    let statistics = chunk
        .statistics()
        .filter(|statistics| !statistics.is_min_max_deprecated() || statistics.min_bytes_opt().is_none())?;
    if statistics.null_count_opt() == Some(chunk.num_values() as u64) {
        return Some(Bounds::Absent);
    }
    let whole = |min: i64, max: i64| Bounds::Numbers(Number::Whole(min.into()), Number::Whole(max.into()));
    let column = chunk.column_descr();
    let is_plain = column.converted_type() == parquet::basic::ConvertedType::NONE;
    Some(match (statistics, column.logical_type_ref()) {
        (Statistics::ByteArray(range), Some(LogicalType::String)) => {
            Bounds::Text(range.min_bytes_opt()?, range.max_bytes_opt()?)
        }
        (Statistics::Int64(range), Some(LogicalType::Timestamp { unit: MICROS, .. })) => {
            Bounds::Times(*range.min_opt()?, *range.max_opt()?)
        }
        (Statistics::Int64(range), None) if is_plain => whole(*range.min_opt()?, *range.max_opt()?),
        (Statistics::Int32(range), None) if is_plain => whole((*range.min_opt()?).into(), (*range.max_opt()?).into()),
        (Statistics::Double(range), None) => {
            // Old writers let NaN into the bounds, which then say nothing.
            let number = |bound: Option<&f64>| bound.copied().filter(|bound| !bound.is_nan()).map(Number::Fractional);
            Bounds::Numbers(number(range.min_opt())?, number(range.max_opt())?)
        }
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::expr::Expr;

    fn may(expression: &str) -> bool {
        let bounds = |field: &str| match field {
            "status" => Bounds::Numbers(Number::Whole(200), Number::Whole(404)),
            "level" => Bounds::Text(b"DEBUG", b"INFO"),
            "service" => Bounds::Only("auth"),
            "details.region" => Bounds::Unknown,
            _ => Bounds::Absent,
        };
        may_hold(expression.parse::<Expr>().unwrap().root(), &bounds)
    }

    #[test]
    fn what_may_match_is_read() {
        for expression in [
            "$status = 301",
            "$status >= 404",
            "$status <= 200",
            "$status != 200",
            "$level == ERROR",
            "$level = WARN",
            "$service = ^au",
            "$details.region == eu",
            "!$missing",
            "$missing || $status > 400",
        ] {
            assert!(may(expression), "{expression}");
        }
    }

    #[test]
    fn what_cannot_match_is_skipped() {
        for expression in [
            "$status > 404",
            "$status < 200",
            "$status = 500",
            "$level == WARN",
            "$service == search",
            "$service = ^s",
            "$missing",
            "$status > 400 && $missing = x",
        ] {
            assert!(!may(expression), "{expression}");
        }
    }

    #[test]
    fn bounds_with_nan_rule_nothing_out() {
        let schema = parquet::schema::parser::parse_message_type("message m { optional double x; }").unwrap();
        let column = parquet::schema::types::SchemaDescriptor::new(schema.into()).column(0);
        let is_bounded = |min| {
            let statistics = Statistics::double(Some(min), Some(9.0), None, Some(0), false);
            let chunk = ColumnChunkMetaData::builder(column.clone()).set_num_values(2).set_statistics(statistics);
            bounds_of(&chunk.build().unwrap()).is_some()
        };
        assert_eq!([1.0, f64::NAN].map(is_bounded), [true, false]);
    }
}
