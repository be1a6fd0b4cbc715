//! Reading a list that the node gives in pages.

use envlink_api::Page;
use envlink_policy::Result;

use crate::output::{self, Output};

/// As many as fit a screen or two.
const DEFAULT_LIMIT: usize = 50;

#[derive(Debug, clap::Args)]
pub(super) struct Pages {
    /// Show only the newest N [default: 50, or with --json all]
    #[arg(long, value_name = "N")]
    limit: Option<std::num::NonZeroUsize>,
}

impl Pages {
    /// The newest entries, and the cursor after them if there are more.
    pub(super) async fn read<T>(
        &self,
        output: Output,
        fetch: impl AsyncFn(Page) -> Result<(Vec<T>, Option<String>)>,
    ) -> Result<(Vec<T>, Option<String>)> {
        let max = self
            .limit
            .map_or(if output.is_json() { usize::MAX } else { DEFAULT_LIMIT }, Into::into);
        let (mut entries, mut cursor) = (Vec::new(), None);
        loop {
            let limit = Some((max - entries.len()).try_into().unwrap_or(u32::MAX));
            let (page, next) = fetch(Page { cursor: cursor.clone(), limit }).await?;
            let is_last = next.is_none() || next == cursor;
            entries.extend(page);
            if is_last || entries.len() >= max {
                if !is_last && !output.is_json() {
                    output::progress(&format!("These are the newest {max}. --limit shows more."));
                }
                return Ok((entries, next));
            }
            cursor = next;
        }
    }
}
