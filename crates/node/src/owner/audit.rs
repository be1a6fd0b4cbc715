//! Reading the audit log.

use envlink_api::{AuditEntry, AuditLog, ListAudit};
use envlink_policy::Result;

use crate::credentials::Credentials;
use crate::node::Node;
use crate::page;

pub(crate) async fn list(node: &Node, who: &Credentials, request: ListAudit) -> Result<AuditLog> {
    node.act(who, move |step, asker| {
        asker.actor.owner("read the audit log")?;
        let fetch = |before, limit| step.tx.audit.page(before, limit);
        let (entries, next_cursor) =
            page::read(&request.page, fetch, |entry| Ok(Some(view(entry))))?;
        Ok(AuditLog { entries, next_cursor })
    })
    .await
}

fn view(entry: envlink_store::AuditEntry) -> AuditEntry {
    let envlink_store::AuditEntry { at, action, actor, message, peer, thread_id, code } = entry;
    AuditEntry { at, action: action.to_string(), actor, message, peer, thread_id, code }
}
