//! The form that sends a message to a thread.

use envlink_lifecycle::Status;
use maud::{Markup, html};

use super::PageContext;
use super::thread_view::ThreadView;
use crate::parts;

pub(super) fn form(cx: &PageContext<'_>, work: &ThreadView, can_sync: bool) -> Markup {
    let is_shell = work.is_shell();
    if is_shell && !cx.may_start() {
        return html! {};
    }
    let prompt = if is_shell { "Run another command" } else { "Send a message" };
    html! {
        form.card.composer id="composer" data-action="send" {
            (parts::hidden("machine", &work.machine))
            (parts::hidden("target", work.target()))
            textarea.mono[is_shell] name="message" rows="2" required aria-label=(prompt) placeholder=(prompt) {}
            div.buttons {
                small { kbd { "Ctrl" } " " kbd { "Enter" } " sends" }
                button.button.primary id="send" { "Send" }
                @if can_sync && cx.may_start() {
                    button.button id="sync" name="sync" value="yes" title="Merges your newer edits into its worktree first" { "Sync and send" }
                }
                @if work.plans && work.status.is_final() && cx.may_start() {
                    button.button id="proceed" name="proceed" value="yes" formnovalidate
                        title="Takes it out of plan mode, with your message if there is one" { "Proceed with the plan" }
                }
                @if matches!(work.status, Status::Running | Status::Waiting) {
                    @if !is_shell {
                        button.button id="steer" name="mode" value="steer" title="Adds the message to the current turn, if the agent supports that" { "Steer" }
                    }
                    button.button id="restart" name="mode" value="restart" title="Interrupts the current turn" { "Interrupt and send" }
                }
            }
            (parts::outcome())
        }
    }
}
