//! Columns of text.

use std::fmt::Display;

use envlink_policy::duration;
use jiff::Timestamp;
use unicode_width::UnicodeWidthStr;

/// Rows under a heading, or `empty` if there are none.
pub(crate) fn table<const N: usize>(
    heading: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
    empty: &str,
) -> String {
    let rows: Vec<_> = std::iter::once(heading.map(String::from)).chain(rows).collect();
    if rows.len() == 1 { empty.to_owned() } else { aligned(&rows) }
}

/// Names and values, leaving out those without a value.
pub(crate) fn fields<const N: usize>(fields: [(&str, Option<String>); N]) -> String {
    let rows: Vec<_> =
        fields.into_iter().filter_map(|(name, value)| Some([name.to_owned(), value?])).collect();
    aligned(&rows)
}

fn aligned<const N: usize>(rows: &[[String; N]]) -> String {
    // A cell is one line, or a peer could forge rows.
    let rows =
        Vec::from_iter(rows.iter().map(|row| row.each_ref().map(|cell| cell.replace('\n', " "))));
    let widths: [usize; N] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].width()).max().unwrap_or(0));
    let padded =
        |(cell, width): (&String, usize)| cell.clone() + &" ".repeat(width + 2 - cell.width());
    let line = |row: &[String; N]| String::from_iter(row.iter().zip(widths).map(padded));
    rows.iter().map(|row| format!("{}\n", line(row).trim_end())).collect()
}

/// What follows a mode or an access.
pub(crate) fn in_sandbox(sandboxed: bool) -> &'static str {
    if sandboxed { " in a sandbox" } else { "" }
}

pub(crate) fn or_dash(value: Option<impl Display>) -> String {
    value.map_or_else(|| "-".to_owned(), |value| value.to_string())
}

/// `3 minutes ago`, `in 7 days`, or `now`.
pub(crate) fn when(time: Timestamp) -> String {
    let span = Timestamp::now().duration_until(time);
    match span.as_secs() {
        -1..=1 => "now".to_owned(),
        ..-1 => format!("{} ago", duration::rough(span.unsigned_abs())),
        _ => format!("in {}", duration::rough(span.unsigned_abs())),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn columns_line_up_after_wide_characters() {
        let rows = [["東京", "x"], ["box", "y"]].map(|row| row.map(String::from));
        assert_eq!(super::aligned(&rows), "東京  x\nbox   y\n");
    }
}
