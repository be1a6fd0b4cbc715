//! What a person is asked on a terminal.

use std::io::{IsTerminal, Write, stderr, stdin};
use std::time::Duration;

use envlink_api::{AnswerApproval, AnswerQuestion, Task};
use envlink_client::Client;
use envlink_lifecycle::{Approval, Question};
use envlink_platform::process::is_foreground;
use envlink_policy::Result;

use super::{answer, approvals};
use crate::input::SharedStdin;
use crate::output;

/// How long input must be silent before asking, so that earlier typing is not taken as the answer.
const SILENCE: Duration = Duration::from_millis(50);

const ALLOW: &str = "Allow it? [y/n]";

/// Takes an approval, or the answers to an agent's question.
#[derive(Default)]
pub(super) struct Prompt {
    /// Input is read only while it is open, so that a `run` in the background is not stopped for it.
    open: Option<(Open, SharedStdin)>,
}

pub(super) enum Open {
    Approval(Approval),
    /// With the answers so far.
    Question(Question, Vec<String>),
}

pub(super) enum Reply {
    Approval(AnswerApproval),
    Question(AnswerQuestion),
}

impl Prompt {
    /// Returns false if it cannot be answered here.
    pub(super) async fn ask(&mut self, open: Open) -> bool {
        self.withdraw();
        let input = if open.can_be_typed() { keyboard().await } else { None };
        let Some(input) = input else { return false };
        open.hint().inspect(|hint| output::progress(hint));
        print_question(&open.line());
        self.open = Some((open, input));
        true
    }

    /// It was answered elsewhere, or its run has ended.
    pub(super) fn withdraw(&mut self) {
        if self.open.take().is_some() {
            output::progress("(no longer open)");
        }
    }

    /// Resolves with a whole and clear answer, and never without one. Dropping the future loses nothing.
    pub(super) async fn answer(&mut self) -> Reply {
        while let Some((open, input)) = &mut self.open {
            let Some(line) = read_line(input).await else {
                output::progress(&format!("\nThe task is still waiting. {}", open.how_to_answer()));
                self.open = None;
                break;
            };
            if let Ok(Some(reply)) = open.take(line).inspect_err(output::complain) {
                self.open = None;
                return reply;
            }
            print_question(&open.line());
        }
        std::future::pending().await
    }
}

impl Open {
    /// What `task` waits for.
    pub(super) fn of(task: &Task) -> Option<Self> {
        let question =
            || task.pending_question.clone().map(|open| Self::Question(open, Vec::new()));
        task.pending_approval
            .clone()
            .map(Self::Approval)
            .or_else(question)
            .filter(|_| !task.status.is_final())
    }

    /// Unique among the task's approvals and questions.
    pub(super) fn id(&self) -> String {
        match self {
            Self::Approval(approval) => approval.approval_id.to_string(),
            Self::Question(question, _) => format!("{}-{}", question.thread_id, question.position),
        }
    }

    /// A heading, and all that is asked.
    pub(super) fn describe(&self) -> (&'static str, String) {
        match self {
            Self::Approval(approval) => ("approval needed", approvals::describe(approval)),
            Self::Question(question, _) => ("question", answer::describe(question)),
        }
    }

    /// What is typed here shows on the screen, so it takes no secret.
    pub(super) fn can_be_typed(&self) -> bool {
        match self {
            Self::Approval(approval) => approval.answerable,
            Self::Question(Question { form, .. }, _) => {
                !form.fields.is_empty() && form.fields.iter().all(|field| !field.secret)
            }
        }
    }

    pub(super) fn how_to_answer(&self) -> String {
        match self {
            Self::Approval(approval) => approvals::how_to_answer(approval),
            Self::Question(question, _) => answer::how_to_answer(question),
        }
    }

    pub(super) fn hint(&self) -> Option<String> {
        let Self::Approval(approval) = self else { return None };
        let always = approval
            .kind
            .for_thread()
            .map(|what| format!("`a` allows {what} always in this thread. "));
        Some(format!("{}After `n`, you can give a reason.", always.unwrap_or_default()))
    }

    pub(super) fn line(&self) -> String {
        match self {
            Self::Approval(_) => ALLOW.to_owned(),
            Self::Question(question, _) if question.form.fields.len() == 1 => {
                "Your answer:".to_owned()
            }
            Self::Question(question, answers) => {
                format!("Your answer {} of {}:", answers.len() + 1, question.form.fields.len())
            }
        }
    }

    /// `None` while it needs another line.
    pub(super) fn take(&mut self, line: String) -> Result<Option<Reply>> {
        match self {
            Self::Approval(approval) => {
                let (word, reason) = line.split_once([' ', ',']).unwrap_or((&line, ""));
                let (allow, for_thread) = match (word.to_lowercase().as_str(), reason.trim()) {
                    ("y" | "yes", "") => (true, false),
                    ("a" | "always", "") if approval.kind.for_thread().is_some() => (true, true),
                    ("n" | "no", _) => (false, false),
                    _ => return Ok(None),
                };
                // Without its first word, "no need to run that" would say the opposite.
                let whole = if word.len() > 1 { &line } else { reason };
                let message = (!reason.trim().is_empty()).then(|| whole.trim().to_owned());
                Ok(Some(Reply::Approval(AnswerApproval {
                    approval: approval.approval_id.to_string(),
                    allow,
                    for_thread,
                    message,
                })))
            }
            Self::Question(question, answers) => {
                question.form.fields[answers.len()].read(&line)?;
                answers.push(line);
                Ok((answers.len() == question.form.fields.len()).then(|| {
                    let (target, position) =
                        (question.thread_id.to_string(), Some(question.position));
                    Reply::Question(AnswerQuestion {
                        target,
                        position,
                        answers: answers.clone(),
                        ..AnswerQuestion::default()
                    })
                }))
            }
        }
    }
}

impl Reply {
    pub(super) async fn send(self, client: &Client) -> Result<()> {
        match self {
            Self::Approval(answer) => client.call(answer).await.map(drop),
            Self::Question(answer) => client.call(answer).await.map(drop),
        }
    }
}

/// No, unless a person says yes.
pub(super) async fn confirm(warning: &str, question: &str) -> bool {
    let Some(mut input) = keyboard().await else { return false };
    output::attention("warning", warning);
    loop {
        print_question(&format!("{question} [y/n]"));
        match read_line(&mut input).await.map(|line| line.to_lowercase()).as_deref() {
            Some("y" | "yes") => return true,
            Some("n" | "no") | None => return false,
            _ => {}
        }
    }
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

/// `None` if the input has ended.
async fn read_line(input: &mut SharedStdin) -> Option<String> {
    Some(String::from_utf8_lossy(&input.read().await.ok()??).trim().to_owned())
}

fn print_question(question: &str) {
    // It was just found to be a terminal.
    let _ = write!(stderr(), "{question} ");
}
