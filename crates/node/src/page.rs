//! Paging through a list, from new to old.

use envlink_api::Page;
use envlink_policy::text::quoted;
use envlink_policy::{Error, Result};
use envlink_store::{Cursor, StoreError};

const USUAL: u32 = 50;
const LARGEST: u32 = 1_000;
/// A page that has found nothing among this many rows is given out empty, so that its step ends.
const LONGEST_SEARCH: usize = 1_000;

/// How many entries to give a caller that asked for `limit`. It can read on for the rest.
pub(crate) fn size(limit: Option<u32>) -> u32 {
    limit.unwrap_or(USUAL).clamp(1, LARGEST)
}

/// The entries of a page, and the cursor of the next if there is one.
///
/// `fetch` gives some rows before a cursor, and `show` drops those that the caller may not see.
pub(crate) fn read<R, T>(
    page: &Page,
    fetch: impl Fn(Cursor, u32) -> Result<Vec<(Cursor, R)>, StoreError>,
    mut show: impl FnMut(R) -> Result<Option<T>>,
) -> Result<(Vec<T>, Option<String>)> {
    let limit = size(page.limit);
    let mut cursor = match &page.cursor {
        None => Cursor::MAX,
        Some(text) => text.parse().map_err(|_| {
            Error::invalid(format!("{} is not a cursor", quoted(text)))
                .help("pass the nextCursor of the page before")
        })?,
    };
    let (mut entries, mut searched) = (Vec::new(), 0);
    // One fetch is bounded in bytes, so a page ends with the first that yields anything.
    while entries.is_empty() && searched < LONGEST_SEARCH {
        let rows = fetch(cursor, limit)?;
        let Some((last, _)) = rows.last() else { return Ok((entries, None)) };
        (cursor, searched) = (*last, searched + rows.len());
        for (_, row) in rows {
            entries.extend(show(row)?);
        }
    }
    let more = !fetch(cursor, 1)?.is_empty();
    Ok((entries, more.then(|| cursor.to_string())))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_search_is_given_out_in_parts_and_misses_nothing() {
        let fetch = |before: Cursor, limit: u32| {
            Ok((1..before.min(2_501)).rev().take(limit as usize).map(|row| (row, row)).collect())
        };
        let (mut page, mut pages) = (Page::default(), Vec::new());
        while pages.is_empty() || page.cursor.is_some() {
            let (entries, next) = read(&page, fetch, |row| Ok((row == 7).then_some(row))).unwrap();
            pages.push(entries);
            page.cursor = next;
        }
        assert_eq!(pages, [vec![], vec![], vec![7]]);
    }
}
