//! `approvals`, `approve` and `deny`.

use std::collections::BTreeSet;

use envlink_api::{AnswerApproval, WatchApprovals};
use envlink_client::Client;
use envlink_lifecycle::{Approval, ApprovalKind};
use envlink_node::CREDENTIAL_VARIABLE;
use envlink_policy::Result;
use futures::StreamExt;

use crate::output::{self, Exit, Output};
use crate::table::when;

#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  envlink approvals --follow")]
pub(crate) struct Approvals {
    /// Keep printing new requests. With --json, wait until there is one
    #[arg(long)]
    follow: bool,
}

#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  envlink approve 3f9a")]
pub(crate) struct Approve {
    /// The approval's id, or that of its task or thread
    id: String,
    /// Also allow this exact command, or edits in its folder, for the rest of the thread
    #[arg(long)]
    for_thread: bool,
}

#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  envlink deny 3f9a --message 'use the staging database'")]
pub(crate) struct Deny {
    /// The approval's id, or that of its task or thread
    id: String,
    /// The reason, which the agent reads before it continues
    #[arg(long)]
    message: Option<String>,
}

impl Approvals {
    pub(crate) async fn run(self, client: &Client, output: Output) -> Result<Exit> {
        let mut stream = client.stream(WatchApprovals {}).await?;
        let mut shown = BTreeSet::new();
        while let Some(open) = stream.next().await.transpose()? {
            let is_answer = !self.follow || (output.is_json() && !open.approvals.is_empty());
            if is_answer {
                return output.result(&open, |open| match open.approvals.as_slice() {
                    [] => "Nothing is waiting for approval.".to_owned(),
                    all => all.iter().map(entry).collect::<Vec<_>>().join("\n\n"),
                });
            }
            let mut new =
                open.approvals.iter().filter(|approval| !shown.contains(&approval.approval_id));
            new.try_for_each(|approval| output::line(&entry(approval)))?;
            shown = open.approvals.into_iter().map(|approval| approval.approval_id).collect();
        }
        Ok(Exit::Done)
    }
}

impl Approve {
    pub(crate) async fn run(self, client: &Client, output: Output) -> Result<Exit> {
        let request = AnswerApproval {
            approval: self.id,
            allow: true,
            for_thread: self.for_thread,
            message: None,
        };
        output.result(&client.call(request).await?, |approval| {
            format!("Approved {}", describe(approval))
        })
    }
}

impl Deny {
    pub(crate) async fn run(self, client: &Client, output: Output) -> Result<Exit> {
        let request = AnswerApproval {
            approval: self.id,
            allow: false,
            for_thread: false,
            message: self.message,
        };
        output.result(&client.call(request).await?, |approval| {
            format!("Denied {}", describe(approval))
        })
    }
}

fn entry(approval: &Approval) -> String {
    let Approval { approval_id, thread_id, opened_at, .. } = approval;
    format!(
        "{approval_id}  thread {thread_id}, {}: {}\n{}",
        when(*opened_at),
        describe(approval),
        how_to_answer(approval)
    )
}

/// The whole detail, with a prefix on every line so that none can be mistaken for envlink's own output.
pub(super) fn describe(approval: &Approval) -> String {
    let what = match approval.kind {
        ApprovalKind::Command => "this command",
        ApprovalKind::Edit => "this edit",
        ApprovalKind::Read => "this read",
        ApprovalKind::Other => "this action",
        ApprovalKind::Unknown => "this action of an unknown kind",
    };
    let lines: String = approval
        .detail
        .trim_end_matches('\n')
        .split('\n')
        .map(|line| format!("\n  | {line}"))
        .collect();
    format!("{what} on \"{}\":{lines}", approval.label)
}

pub(super) fn how_to_answer(approval: &Approval) -> String {
    let (Approval { label, answerable, .. }, id) = (approval, approval.id_to_answer());
    let commands = format!("`envlink approve {id}` or `envlink deny {id}`");
    match answerable {
        _ if std::env::var_os(CREDENTIAL_VARIABLE).is_some() => {
            "Only a person can answer it. Ask your user.".to_owned()
        }
        true => format!("Answer with {commands}."),
        false => format!("Answer on {label}, with {commands}."),
    }
}
