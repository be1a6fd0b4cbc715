//! Searching the audit log.

use envlink_api::{AuditEntry, AuditLog, ListAudit, Page, SearchAudit};
use envlink_policy::Result;
use envlink_store::Action;

use super::audit;
use crate::credentials::Credentials;
use crate::node::Node;
use crate::page;

/// Each stretch of the log is a step of its own, so a search that finds little holds up nobody. It
/// ends at the stretch that fills the page, which may so have up to twice as many entries.
pub(crate) async fn audit(
    node: &Node,
    who: &Credentials,
    request: SearchAudit,
) -> Result<AuditLog> {
    let SearchAudit { actions, text, page: Page { mut cursor, limit } } = request;
    let actions: Vec<Action> = actions.iter().map(|word| word.parse()).collect::<Result<_>>()?;
    let text = text.to_lowercase();
    let is_wanted = |entry: &AuditEntry| {
        let searched = searched(entry);
        (actions.is_empty() || actions.iter().any(|action| action.as_str() == entry.action))
            && text.split_whitespace().all(|word| searched.contains(word))
    };
    let mut entries = Vec::new();
    loop {
        let stretch = audit::list(node, who, ListAudit { page: Page { cursor, limit } }).await?;
        entries.extend(stretch.entries.into_iter().filter(is_wanted));
        cursor = stretch.next_cursor;
        if cursor.is_none() || entries.len() >= page::size(limit) as usize {
            return Ok(AuditLog { entries, next_cursor: cursor });
        }
    }
}

fn searched(entry: &AuditEntry) -> String {
    let AuditEntry { action, actor, message, peer, thread_id, code, .. } = entry;
    let peer = peer.as_ref().map_or("", |peer| peer.label.as_str());
    let thread = thread_id.as_ref().map_or("", |id| id.as_str());
    let code = code.map_or("", |code| code.as_str());
    format!("{action} {actor} {message} {peer} {thread} {code}").to_lowercase()
}
