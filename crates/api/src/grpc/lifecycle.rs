//! The lifecycle's types and the API's enums on the wire.

use envlink_lifecycle::*;
use envlink_policy::{Leftover, LeftoverKind, Listing};
use envlink_proto::v1;

use crate::{Continuity, GrantStatus, InputState, LinkStatus, RouteKind, Verdict};

fields! {
    Message = v1::Letter { thread, message, mode, hold, attachments, sync, proceed }
    Attachment = v1::Attachment { id, name, size, sha256 }
    SenderTask = v1::Hold { task_id, join, next_task_id }
    Child = v1::Child { thread_id, project, provider, model, modes, limited_by, sandboxed }
    TaskState = v1::TaskState {
        revision, status, child, pending_approval, summary, exit_code, error, note,
        last_activity_at, first_position, last_position, usage, pending_question,
    }
    Usage = v1::Usage { input_tokens, output_tokens, cached_tokens, cost_micros }
    TaskSpec = v1::Brief {
        message, title, project, provider, model, asked, isolation, source, parent_provider,
        parent_driver, attachments, branch, exec, timeout, fresh, effort, sandbox, resume, needs_project,
    }
    Variable = v1::Variable { name, value }
    Terminal = v1::Terminal { term, size }
    WindowSize = v1::WindowSize { rows, columns }
    Exec = v1::Exec { is_exact, variables, takes_input, terminal, awaits_fetch }
    Repository = v1::Repository { remotes, root, subfolder, state, history, is_shallow }
    Listing = v1::Listing { paths, count }
    SentFiles = v1::SentFiles { untracked, withheld }
    Leftover = v1::Leftover { kind, name }
    Item = v1::Item {
        position, kind, content, stderr, sender_thread_id, missing_bytes, run, at, call_id, failed, queued,
    }
    Approval = v1::Approval {
        approval_id, environment_id, label, thread_id, kind, detail, answerable, opened_at,
    }
    Question = v1::Question { environment_id, label, thread_id, position, form, opened_at }
    Form = v1::Form { message, fields, needs_person }
    Field = v1::Field { text, choices, takes_several, takes_text, takes_number, optional, secret }
    Report = v1::Report { number, text, at }
}

enums! {
    Isolation { Shared, Worktree }
    LeftoverKind { Ignored, Unreadable, Repository, Stash, Branch, Tag, Commit } | Unknown
    Continuity { Native, Transcript } | Unknown
    Status { Queued, Running, Waiting, CancelRequested, Idle, Completed, Failed, Cancelled, Interrupted }
    ItemKind {
        Message, Reply, Tool, Approval, Notification, Report, RefusedSend, Note, ToolResult, Diff, Thought, Plan,
        Question
    } | Unknown
    ApprovalKind { Command, Edit, Read, Other } | Unknown
    SendMode { Auto, Queue, Steer, Restart }
    Delivery { Started, Queued, Steered, Restarted, Reported } | Unknown
    InputState { Waiting, Open, Closed }
    RouteKind { Direct, Punched, Relayed }
    LinkStatus { Reachable, Unreachable, Revoked, Expired }
    GrantStatus { Active, Revoked, Expired }
    Verdict { Ok, Warning, Problem } | Warning
}
