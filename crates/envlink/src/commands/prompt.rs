//! The y/n questions that are asked on a terminal.

use std::io::{IsTerminal, Write, stderr, stdin};
use std::time::Duration;

use envlink_lifecycle::Approval;
use envlink_platform::process::is_foreground;
use envlink_policy::ApprovalId;

use crate::input::SharedStdin;

/// How long input must be silent before asking, so that earlier typing is not taken as the answer.
const SILENCE: Duration = Duration::from_millis(50);

const ALLOW: &str = "Allow it?";

/// The question that takes an approval.
#[derive(Default)]
pub(super) struct Prompt {
    /// Input is read only while a question is open, so that a `run` in the background is not stopped for it.
    open: Option<(ApprovalId, SharedStdin)>,
}

impl Prompt {
    /// Asks the question, or returns false if it cannot be answered here.
    pub(super) async fn ask(&mut self, approval: &Approval) -> bool {
        self.withdraw();
        if !approval.answerable {
            return false;
        }
        let Some(input) = keyboard().await else { return false };
        self.open = Some((approval.approval_id.clone(), input));
        print_question(ALLOW);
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
        if let Some((_, input)) = &mut self.open
            && let Some(allow) = read_answer(input, ALLOW).await
            && let Some((approval, _)) = self.open.take()
        {
            return (approval, allow);
        }
        if let Some((id, _)) = self.open.take() {
            crate::output::progress(&format!(
                "\nIt still waits for `envlink approve {id}` or `envlink deny {id}`."
            ));
        }
        std::future::pending().await
    }
}

/// No, unless a person says yes.
pub(super) async fn confirm(warning: &str, question: &str) -> bool {
    let Some(mut input) = keyboard().await else { return false };
    crate::output::attention("warning", warning);
    print_question(question);
    read_answer(&mut input, question).await == Some(true)
}

/// Standard input, if a person can answer on it.
async fn keyboard() -> Option<SharedStdin> {
    if !(stdin().is_terminal() && stderr().is_terminal() && is_foreground()) {
        return None;
    }
    // A command that is taking the input keeps it.
    let mut input = SharedStdin::try_take()?;
    while let Ok(line) = tokio::time::timeout(SILENCE, input.read()).await {
        line.ok()??;
    }
    Some(input)
}

/// Asks again until the answer is clear. `None` if the input ends first.
async fn read_answer(input: &mut SharedStdin, question: &str) -> Option<bool> {
    loop {
        let line = input.read().await.ok()??;
        match String::from_utf8_lossy(&line).trim().to_lowercase().as_str() {
            "y" | "yes" => return Some(true),
            "n" | "no" => return Some(false),
            _ => print_question(question),
        }
    }
}

fn print_question(question: &str) {
    // It was just found to be a terminal.
    let _ = write!(stderr(), "{question} [y/n] ");
}
