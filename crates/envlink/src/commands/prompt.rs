//! The y/n question with which `run` takes an approval on a terminal.

use std::io::{IsTerminal, Write, stderr, stdin};
use std::time::Duration;

use envlink_lifecycle::Approval;
use envlink_platform::process::is_foreground;
use envlink_policy::ApprovalId;
use tokio::sync::mpsc;

/// How long input must be silent before asking, so that earlier typing is not taken as the answer.
const SILENCE: Duration = Duration::from_millis(50);

#[derive(Default)]
pub(super) struct Prompt {
    /// Read only from the first question on, so that a `run` in the background is not stopped for it.
    lines: Option<mpsc::Receiver<String>>,
    open: Option<ApprovalId>,
}

impl Prompt {
    /// Asks the question, or returns false if it cannot be answered here.
    pub(super) async fn ask(&mut self, approval: &Approval) -> bool {
        self.withdraw();
        let is_interactive = stdin().is_terminal() && stderr().is_terminal() && is_foreground();
        if !(approval.answerable && is_interactive) {
            return false;
        }
        let lines = self.lines.get_or_insert_with(|| {
            let (sender, lines) = mpsc::channel(1);
            std::thread::spawn(move || {
                stdin()
                    .lines()
                    .map_while(Result::ok)
                    .try_for_each(|line| sender.blocking_send(line))
            });
            lines
        });
        while let Ok(line) = tokio::time::timeout(SILENCE, lines.recv()).await {
            if line.is_none() {
                return false;
            }
        }
        self.open = Some(approval.approval_id.clone());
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
        while let (Some(_), Some(lines)) = (&self.open, &mut self.lines)
            && let Some(line) = lines.recv().await
        {
            let allow = match line.trim().to_lowercase().as_str() {
                "y" | "yes" => true,
                "n" | "no" => false,
                _ => {
                    print_question();
                    continue;
                }
            };
            if let Some(approval) = self.open.take() {
                return (approval, allow);
            }
        }
        if let Some(id) = self.open.take() {
            self.lines = None;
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
