//! The stored form of every type. The quoted names and their order are the format: changing either needs a
//! migration. Every field is named here, so a type that gains one does not compile until its record has it.

use std::fmt;

use envlink_lifecycle::*;
use envlink_policy::*;
use serde::de::{self, MapAccess, Visitor};
use serde::ser::SerializeMap;
use serde::{Deserialize, Deserializer, Serializer};

use crate::assignments::Answer as Answered;
use crate::record::{Json, Record, expect, field, stored_as};
use crate::{
    AuditEntry, ClockGap, ClockRecord, Contact, DeviceRecord, GrantRecord, InviteRecord,
    LinkRecord, OfferedLink, Placement, Project, Redemption, Refusal, Restore, Worker,
    WorkerInvite,
};

/// Ids, names and the words of a closed set are stored as their text.
macro_rules! texts {
    ($($type:ty),+ $(,)?) => {
        stored_as!($([] $type => &'de str:
            |value, to| to.serialize_str(value.as_str()), |text| text.parse().map_err(de::Error::custom);)+);
    };
}

/// A type that is stored as a JSON object, given how to write and read its fields.
macro_rules! object {
    ($type:ty, $rest:ty, |$value:ident, $out:ident| $write:block, |$given:pat_param, $map:ident| $read:block) => {
        impl Record for $type {
            type Rest = $rest;

            fn write<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
                let ($value, mut $out) = (self, to.serialize_map(None)?);
                $write
                $out.end()
            }

            fn read<'de, D: Deserializer<'de>>(from: D, rest: $rest) -> Result<Self, D::Error> {
                struct Fields($rest);

                impl<'de> Visitor<'de> for Fields {
                    type Value = $type;

                    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                        f.write_str(stringify!($type))
                    }

                    fn visit_map<M: MapAccess<'de>>(self, mut $map: M) -> Result<$type, M::Error> {
                        let Self($given) = self;
                        let value = $read;
                        expect(&mut $map, None).map(|()| value)
                    }
                }

                from.deserialize_map(Fields(rest))
            }
        }
    };
}

/// `Type(fields that are stored elsewhere) { field: "stored name" }`
macro_rules! structs {
    ($($type:path: $(($($rest:ident: $rest_type:ty),+))? { $($field:ident: $name:literal),+ $(,)? })+) => {$(
        object!($type, ($($($rest_type,)+)?), |value, out| {
            let Self { $($($rest: _,)+)? $($field),+ } = value;
            $(out.serialize_entry($name, &Json($field))?;)+
        }, |($($($rest,)+)?), map| {
            Self::Value { $($($rest,)+)? $($field: field(&mut map, $name)?),+ }
        });
    )+};
}

/// A variant is stored as its `kind` and its fields. A field without a name is stored as `value`.
macro_rules! enums {
    ($($type:path: { $(
        $kind:literal => $variant:ident $(($inner:ident))? $({ $($field:ident: $name:literal),+ })?
    ),+ $(,)? })+) => {$(
        object!($type, (), |value, out| {
            match value {$(
                Self::$variant $(($inner))? $({ $($field),+ })? => {
                    out.serialize_entry("kind", $kind)?;
                    $(out.serialize_entry("value", &Json($inner))?;)?
                    $($(out.serialize_entry($name, &Json($field))?;)+)?
                }
            )+}
        }, |(), map| {
            expect(&mut map, Some("kind"))?;
            match map.next_value()? {
                $($kind => {
                    $(let $inner = field(&mut map, "value")?;)?
                    Self::Value::$variant $(($inner))? $({ $($field: field(&mut map, $name)?),+ })?
                })+
                other => return Err(de::Error::unknown_variant(other, &[$($kind),+])),
            }
        });
    )+};
}

stored_as! {
    [] AllowedHost => String: |host, to| to.collect_str(host), |text| text.parse().map_err(de::Error::custom);
[] AllowedCommand => String:
        |command, to| to.serialize_str(command.as_str()), |text| text.parse().map_err(de::Error::custom);
}

texts! {
    ApprovalId, AttachmentId, EnvironmentId, Label, ObjectId, ProjectName, ProviderId, Tag, TaskId,
    CommandId, ThreadId, Access, Action, Answerer, ApprovalKind, Code, Delivery, InteractionMode, Isolation, LeftoverKind, Mode,
    Relation, RuntimeMode, SendMode, Sight, Slot, Source, Status,
}

// Access, and other machines.
structs! {
    Grant: {
        access: "access", projects: "projects", providers: "providers", approvals: "approvals", see: "see",
        max_running: "max_running", expires_at: "expires_at", onward: "onward",
        worktree_only: "worktree_only", new_repos: "new_repos", allow_ports: "allow_ports", allow_commands: "allow_commands", sandbox: "sandbox",
    }
    Sandbox: { allow_hosts: "allow_hosts", allow_read: "allow_read", memory_mib: "memory_mib", gpu: "gpu" }
    GrantRecord: (peer: PeerRef) {
        grant: "grant", token_hash: "token_hash", token_used: "token_used",
        earlier_token_hashes: "earlier_token_hashes", revoked: "revoked", paired_at: "paired_at",
        addresses: "addresses", offered_link: "offered_link", last_seen_at: "last_seen_at",
        given_up: "given_up", expiry_logged: "expiry_logged",
    }
    OfferedLink: { token: "token", terms: "terms", addresses: "addresses" }
    Terms: {
        grant: "grant", max_runtime_mode: "max_runtime_mode", known_as: "known_as", knows_sandboxes: "knows_sandboxes",
    }
    LinkRecord: (peer: PeerRef) {
        addresses: "addresses", addresses_fixed: "addresses_fixed", token: "token", terms: "terms",
        cursor: "cursor", contact: "contact", last_reached_at: "last_reached_at", send_ignored: "send_ignored",
        description: "description", worker: "worker",
    }
    Description: {
        system: "system", architecture: "architecture", processors: "processors", memory_mib: "memory_mib",
        gpus: "gpus", tags: "tags", projects: "projects", providers: "providers",
    }
    Worker: { tag: "tag", lost_after: "lost_after" }
    WorkerInvite: { worker: "worker", places: "places" }
    InviteRecord: (code_hash: String) {
        grant: "grant", grant_life: "grant_life", expires_at: "expires_at", addresses: "addresses",
        mutual: "mutual", redemption: "redemption", refusal_logged: "refusal_logged", workers: "workers",
    }
    DeviceRecord: (name: Label) {
        may_start: "may_start", added_at: "added_at", secret_hash: "secret_hash", guesses_left: "guesses_left",
    }
Redemption: { by: "by", token_hash: "token_hash" }
    Restore: { restored_at: "restored_at", noticed_at: "noticed_at" }
    PeerRef: { environment_id: "environment_id", label: "label" }
    LinkRef: { environment_id: "environment_id", label: "label", access: "access" }
    Ceiling: { mode: "mode", source: "source" }
    Limit: { source: "source", mode: "mode" }
    Modes: { runtime: "runtime", interaction: "interaction" }
    Error: {
        code: "code", message: "message", help: "help", retryable: "retryable", requested: "requested",
        limits: "limits", link: "link", stderr: "stderr", resets_at: "resets_at",
    }
}

// The node itself.
structs! {
    Project: (name: ProjectName) {
        folder: "folder", default_mode: "default_mode", trusted: "trusted", setup: "setup", shared: "shared",
        linked: "linked", allow_commands: "allow_commands",
    }
    ClockRecord: { read_at: "read_at", gaps: "gaps" }
    ClockGap: { ended_at: "ended_at", length: "length" }
    AuditEntry: {
        at: "at", action: "action", actor: "actor", message: "message", peer: "peer", thread_id: "thread_id",
        code: "code",
    }
}

// Tasks.
structs! {
    Task: (id: TaskId, caller: Caller, link: Option<PeerRef>, root: Option<ThreadRef>, reports: Vec<Report>,
           folder: Option<std::path::PathBuf>) {
        relation: "relation", title: "title", created_at: "created_at", ended_at: "ended_at", state: "state",
        has_missed_state: "has_missed_state", cancel_requested: "cancel_requested",
        late_reports: "late_reports", last_report_seen: "last_report_seen", remark: "remark", code_origin: "code_origin",
        final_state: "final_state", changes: "changes", sent: "sent_files", is_title_chosen: "is_title_chosen",
    }
    Assignment: (from: EnvironmentId, task_id: TaskId, thread_id: ThreadId) {
        state: "state", messages: "messages", reports: "reports", stopping: "stop", last_run: "last_run",
        began_at: "began_at",
    }
    TaskState: (summary: Option<String>) {
        revision: "revision", status: "status", child: "child", pending_approval: "pending_approval",
        exit_code: "exit_code", error: "error", note: "note", last_activity_at: "last_activity_at",
        first_position: "first_position", last_position: "last_position", usage: "usage",
        pending_question: "pending_question",
    }
    Usage: {
        input_tokens: "input_tokens", output_tokens: "output_tokens", cached_tokens: "cached_tokens",
        cost_micros: "cost_micros",
    }
    Child: {
        thread_id: "thread_id", project: "project", provider: "provider", model: "model", modes: "modes",
        limited_by: "limited_by", sandboxed: "sandboxed",
    }
    Report: { number: "number", text: "text", at: "at" }
    Placement: (task_id: TaskId) {
        command_id: "command_id", claims: "claims", spec: "spec", actor: "actor", tags: "tags", may_wait: "may_wait",
        has_ignored: "has_ignored", warm: "warm", refusals: "refusals", was_cut_off: "was_cut_off",
        code_origin: "code_origin", sent: "sent_files", remark: "remark",
    }
    Refusal: { by: "by", reason: "reason" }
    CodeOrigin: { checkout: "checkout", base: "base", branch: "branch", synced: "synced" }
    SentFiles: { untracked: "untracked", withheld: "withheld" }
    Changes: {
        branch: "branch", commit: "commit", files: "files", file_count: "file_count", filtered: "filtered",
        left_behind: "left_behind", left_behind_count: "left_behind_count",
    }
    Listing: { paths: "paths", count: "count" }
    Leftover: { kind: "kind", name: "name" }
}

// Commands between machines.
structs! {
    PeerCommand: (id: CommandId) { claims: "claims", work: "work" }
    Claims: {
        ceilings: "ceilings", interaction: "interaction", thread_id: "thread_id", depth: "depth", path: "path",
        ancestors: "ancestors", root: "root", sandboxed: "sandboxed",
    }
    // Its branch is in its task.
    TaskSpec: (branch: Option<String>) {
        message: "message", title: "title", project: "project", provider: "provider", model: "model",
        asked: "asked", attachments: "attachments", isolation: "isolation", source: "source",
        parent_provider: "parent_provider", parent_driver: "parent_driver", exec: "exec", timeout: "timeout",
        fresh: "fresh", effort: "effort", sandbox: "sandbox", resume: "resume", needs_project: "needs_project",
    }
    Exec: {
        is_exact: "is_exact", variables: "variables", takes_input: "takes_input", terminal: "terminal",
        awaits_fetch: "awaits_fetch",
    }
    Variable: { name: "name", value: "value" }
    Terminal: { term: "term", size: "size" }
    WindowSize: { rows: "rows", columns: "columns" }
    Asked: { runtime: "runtime", interaction: "interaction" }
    Attachment: { id: "id", name: "name", size: "size", sha256: "sha256" }
    Repository: {
        remotes: "remotes", root: "root", subfolder: "subfolder", state: "state", history: "history",
        is_shallow: "is_shallow",
    }
    Message: {
        thread: "thread", message: "message", mode: "mode", attachments: "attachments", hold: "sender_task",
        sync: "sync", proceed: "proceed",
    }
    SenderTask: { task_id: "task_id", join: "join", next_task_id: "next_task_id" }
    // Its state is not stored: a repeated command gets the task as it is by then.
    Receipt: (state: Option<TaskState>) { thread_id: "thread_id", delivery: "delivery", task_id: "task_id" }
}

// Threads.
structs! {
    Thread: (facts: ThreadFacts) {
        limited_by: "limited_by", run: "run", queue: "queue", stopped: "stopped", title: "title", model: "model",
        conversation: "conversation", credential: "credential", allowed: "allowed_commands",
        created_at: "created_at", last_activity_at: "last_activity_at", syncs: "syncs", exec: "exec",
        time_limit: "time_limit", effort: "effort", resumes: "resumes",
    }
    TimeLimit: { length: "length", began_at: "began_at" }
    ThreadFacts: (id: ThreadId, lineage: Lineage) {
        place: "location", provider: "provider", modes: "modes", sandboxed: "sandboxed",
    }
    Lineage: (link_origin: Option<EnvironmentId>) {
        delegated_from: "delegated_from", launched_by: "launched_by", path: "path", ancestors: "ancestors",
        root: "root", depth: "depth",
    }
    ThreadRef: { environment_id: "environment_id", thread_id: "thread_id" }
    Place: { project: "project", folder: "folder", worktree: "worktree" }
    WorktreeInfo: {
        top: "top", mirror: "mirror", base: "base", original_folder: "stands_for", owner: "owner",
        is_fresh: "is_fresh",
    }
    Run: { number: "number", message: "message", phase: "phase", reports: "reports", slot: "slot" }
    StopReason: { status: "status", note: "note", error: "error" }
    Outcome: { status: "status", exit_code: "exit_code", error: "error", note: "note" }
    Question: {
        environment_id: "environment_id", label: "label", thread_id: "thread_id", position: "position",
        form: "form", opened_at: "opened_at",
    }
    Form: { message: "message", fields: "fields", needs_person: "needs_person" }
    Field: {
        text: "text", choices: "choices", takes_several: "takes_several", takes_text: "takes_text",
        takes_number: "takes_number", optional: "optional", secret: "secret",
    }
    Approval: {
        approval_id: "approval_id", environment_id: "environment_id", label: "label", thread_id: "thread_id",
        kind: "kind", detail: "detail", answerable: "answerable", opened_at: "opened_at",
    }
}

enums! {
    Contact: { "unknown" => Unknown, "reached" => Reached, "lost" => Lost(error), "ended" => Ended(error) }
    Work: {
        "start" => Start { relation: "relation", task_id: "task_id", spec: "spec" },
        "send" => Send(message),
        "stop" => Stop { target: "target", reason: "reason" },
    }
    StopTarget: { "task" => Task(id), "thread" => Thread(id) }
    Answered: { "ok" => Ok(receipt), "err" => Err(error) }
    Phase: {
        "queued" => Queued, "running" => Running, "waiting" => Waiting(approval), "approved" => Approved,
        "asking" => Asking(question), "stopping" => Stopping(reason), "ended" => Ended(outcome),
    }
}
