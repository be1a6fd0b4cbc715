//! What the audit log has entries for.

use crate::words;

words! {
    Action, "an audited action" {
        Invited = "invited",
        Paired = "paired",
        Linked = "linked",
        Unlinked = "unlinked",
        AccessChanged = "access_changed",
        Revoked = "revoked",
        Expired = "expired",
        ProjectChanged = "project_changed",
        Started = "started",
        Delegated = "delegated",
        Sent = "sent",
        Fetched = "fetched",
        Applied = "applied",
        Forwarded = "forwarded",
        Configured = "configured",
        ModeChanged = "mode_changed",
        Stopped = "stopped",
        Approved = "approved",
        Denied = "denied",
        Refused = "refused",
        Restored = "restored",
        Reloaded = "reloaded",
        Removed = "removed",
    }
}
