//! The y/n question with which `run` takes an approval on a terminal.

use std::io::{IsTerminal, Write, stderr, stdin};
use std::time::Duration;

use envlink_lifecycle::Approval;
use envlink_platform::process::is_foreground;
use envlink_policy::ApprovalId;

use crate::input::SharedStdin;

/// How long input must be silent before asking, so that earlier typing is not taken as the answer.
const SILENCE: Duration = Duration::from_millis(50);

#[derive(Default)]
pub(super) struct Prompt {
    /// Input is read only while a question is open, so that a `run` in the background is not stopped for it.
    open: Option<(ApprovalId, SharedStdin)>,
}

impl Prompt {
    /// Asks the question, or returns false if it cannot be answered here.
    pub(super) async fn ask(&mut self, approval: &Approval) -> bool {
        self.withdraw();
        let is_interactive = stdin().is_terminal() && stderr().is_terminal() && is_foreground();
        if !(approval.answerable && is_interactive) {
            return false;
        }
        // A command that is taking the input keeps it.
        let Some(mut input) = SharedStdin::try_take() else { return false };
        while let Ok(line) = tokio::time::timeout(SILENCE, input.read()).await {
            if !matches!(line, Ok(Some(_))) {
                return false;
            }
        }
        self.open = Some((approval.approval_id.clone(), input));
        print_question();
        true
    }

    /// The approval was answered elsewhere, or its run has ended.
    pub(super) fn withdraw(&mut self) {
        if self.open.take().is_some() {
            crate::output::progress("(no longer open)");
        }
    }

    /// Resolves with a clear yes or no to the open question, and never without one.
    pub(super) async fn answer(&mut self) -> (ApprovalId, bool) {
        while let Some((_, input)) = &mut self.open
            && let Ok(Some(line)) = input.read().await
        {
            let allow = match String::from_utf8_lossy(&line).trim().to_lowercase().as_str() {
                "y" | "yes" => true,
                "n" | "no" => false,
                _ => {
                    print_question();
                    continue;
                }
            };
            if let Some((approval, _)) = self.open.take() {
                return (approval, allow);
            }
        }
        if let Some((id, _)) = self.open.take() {
            crate::output::progress(&format!(
                "\nIt still waits for `envlink approve {id}` or `envlink deny {id}`."
            ));
        }
        std::future::pending().await
    }
}

fn print_question() {
    // It was just found to be a terminal.
    let _ = write!(stderr(), "Allow it? [y/n] ");
}
