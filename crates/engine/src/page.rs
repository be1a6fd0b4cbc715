//! Paging through a list, from new to old.

use envlink_api::Page;
use envlink_policy::Error;
use envlink_policy::text::quoted;
use envlink_store::{Cursor, StoreError};

use crate::failure::Result;

/// A page that this many further rows do not fill is given out as it is, so that its transaction ends.
const LONGEST_SEARCH: u32 = 1_000;

/// The entries of a page, and the cursor of the next if there is one.
///
/// `fetch` gives some rows before a cursor, and `show` drops those that the caller may not see.
pub(crate) fn read<R, T>(
    page: &Page,
    fetch: impl Fn(Cursor, u32) -> Result<Vec<(Cursor, R)>, StoreError>,
    mut show: impl FnMut(R) -> Result<Option<T>>,
) -> Result<(Vec<T>, Option<String>)> {
    let limit = Page::size(page.limit);
    let mut cursor = match &page.cursor {
        None => Cursor::MAX,
        Some(text) => text.parse().map_err(|_| {
            Error::invalid(format!("{} is not a cursor", quoted(text)))
                .help("pass the nextCursor of the previous page")
        })?,
    };
    let mut entries = Vec::new();
    // A fetch is bounded in bytes too, and so a page is.
    'full: for rows in [limit, LONGEST_SEARCH] {
        for (place, row) in fetch(cursor, rows)? {
            cursor = place;
            entries.extend(show(row)?);
            if entries.len() == limit as usize {
                break 'full;
            }
        }
    }
    let more = !fetch(cursor, 1)?.is_empty();
    Ok((entries, more.then(|| cursor.to_string())))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The pages of the rows 2,500 to 1 that are `wanted`.
    fn pages(limit: u32, wanted: fn(&Cursor) -> bool) -> Vec<Vec<Cursor>> {
        let fetch = |before: Cursor, limit: u32| {
            Ok((1..before.min(2_501)).rev().take(limit as usize).map(|row| (row, row)).collect())
        };
        let (mut page, mut pages) = (Page { cursor: None, limit: Some(limit) }, Vec::new());
        while pages.is_empty() || page.cursor.is_some() {
            let (entries, next) = read(&page, fetch, |row| Ok(Some(row).filter(wanted))).unwrap();
            pages.push(entries);
            page.cursor = next;
        }
        pages
    }

    #[test]
    fn a_long_search_is_given_out_in_parts_and_misses_nothing() {
        assert_eq!(pages(50, |row| *row == 7), [vec![], vec![], vec![7]]);
    }

    #[test]
    fn a_page_is_filled_from_beyond_the_rows_that_are_left_out() {
        let pages = pages(3, |row| row % 100 == 0 && *row > 2_000);
        assert_eq!(pages[..2], [vec![2_500, 2_400, 2_300], vec![2_200, 2_100]]);
    }
}
