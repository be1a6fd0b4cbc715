//! What a dry run says.

use envlink_api::Preview;
use envlink_lifecycle::Isolation;
use envlink_policy::{InteractionMode, describe_limits};

use super::changes::describe_sent;

pub(super) fn describe(preview: &Preview) -> String {
    let held = match preview.limited_by.is_empty() {
        true => String::new(),
        false => format!(", {}", describe_limits(&preview.limited_by)),
    };
    let place = preview.project_id.as_ref().map(|name| format!("the project \"{name}\""));
    let plan = if preview.interaction_mode == InteractionMode::Plan { " in plan mode" } else { "" };
    let sandbox = if preview.sandboxed { ", in a sandbox" } else { "" };
    let verdict = format!(
        "It would {}run on {} in {}{plan}{sandbox}, with {}{held}. Nothing was started.",
        preview
            .machine
            .as_ref()
            .map(|label| format!("go to \"{label}\", and "))
            .unwrap_or_default(),
        preview.provider_instance_id,
        match preview.isolation {
            Isolation::Shared => place.unwrap_or_else(|| "this folder".to_owned()),
            Isolation::Worktree =>
                format!("a worktree of {}", place.as_deref().unwrap_or("this repository")),
        },
        preview.runtime_mode,
    );
    let details =
        preview.sent.as_ref().and_then(describe_sent).into_iter().chain(preview.note.clone());
    details.fold(verdict, |text, line| format!("{text}\n{line}"))
}
