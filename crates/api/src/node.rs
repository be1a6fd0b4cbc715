//! A node as its owner sees it, and who is calling it.

use std::path::PathBuf;

use envlink_policy::{Access, Code, EnvironmentId, Label, PeerRef, RuntimeMode, Secret, ThreadId};
use jiff::Timestamp;

use crate::{Link, Provider};

messages! {
    /// Who a local process says that it is.
    #[derive(Default)]
    Caller = v1::Caller {
        folder: Option<PathBuf>,
        client: Option<ClientApproval>,
        credential: Option<Secret>,
        owner_token: Option<Secret>,
        device_token: Option<Secret>,
        attended: bool,
    }
    ClientApproval = v1::caller::Client { name: Label, access: Access }

    #[derive(Default)]
    Page = v1::Page { cursor: Option<String>, limit: Option<u32> }

    GetStatus = v1::GetStatusRequest {}
    ListAudit = v1::ListAuditRequest { page: Page }
}

impl Page {
    /// How many entries to give a caller that asked for `limit`. It can read on for the rest.
    pub fn size(limit: Option<u32>) -> u32 {
        limit.unwrap_or(50).clamp(1, 1_000)
    }
}

answers! {
    NodeStatus = v1::NodeStatus {
        environment_id: EnvironmentId,
        label: Label,
        version: String,
        addresses: Vec<String>,
        max_runtime_mode: Option<RuntimeMode>,
        providers: Vec<Provider>,
        links: Vec<Link>,
        warnings: Vec<Warning>,
        sandboxed_peers: Vec<String>,
        disk: Option<crate::DiskUsage>,
    }

    Warning = v1::Warning { code: String, message: String, help: Option<String> }

    AuditLog = v1::AuditLog { entries: Vec<AuditEntry>, next_cursor: Option<String> }

    AuditEntry = v1::AuditEntry {
        at: Timestamp,
        action: String,
        actor: String,
        message: String,
        peer: Option<PeerRef>,
        thread_id: Option<ThreadId>,
        code: Option<Code>,
    }
}
