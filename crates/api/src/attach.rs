//! The messages of `Attach`: one that says which task, and then commands for it.

use envlink_policy::{Error, Result};

use crate::{AnswerApproval, Delegate, FollowTask, Task};

#[derive(Debug, Clone, PartialEq)]
pub enum Attach {
    Start(Box<StartTask>),
    Follow(FollowTask),
}

#[derive(Debug, Clone, PartialEq)]
pub enum TaskCommand {
    Stop { reason: Option<String> },
    Answer(AnswerApproval),
}

messages! {
    StartTask = v1::attach_request::Start { request: Delegate, without_output: bool }
    CommandResult = v1::CommandResult { task: Option<Task>, error: Option<Error> }
}

impl From<Result<Option<Task>>> for CommandResult {
    fn from(result: Result<Option<Task>>) -> Self {
        Self { error: result.as_ref().err().cloned(), task: result.unwrap_or_default() }
    }
}
