//! The messages of `Attach`: one that says which task, and then commands for it.

use envlink_policy::{Error, Result};
use envlink_proto::v1::attach_request::{self, Request};
use envlink_proto::v1::{self, AttachRequest};

use crate::wire::malformed;
use crate::{AnswerApproval, Delegate, FollowTask, Task, Wire};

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
    StartTask = attach_request::Start { request: Delegate, without_output: bool }
    CommandResult = v1::CommandResult { task: Option<Task>, error: Option<Error> }
}

impl From<Result<Option<Task>>> for CommandResult {
    fn from(result: Result<Option<Task>>) -> Self {
        Self { error: result.as_ref().err().cloned(), task: result.unwrap_or_default() }
    }
}

impl Wire<AttachRequest> for Attach {
    fn encode(self) -> AttachRequest {
        let request = match self {
            Self::Start(start) => Request::Start(Box::new((*start).encode())),
            Self::Follow(follow) => Request::Follow(follow.encode()),
        };
        AttachRequest { request: Some(request) }
    }

    fn decode(wire: AttachRequest) -> Result<Self> {
        match wire.request {
            Some(Request::Start(start)) => Wire::decode(*start).map(Self::Start),
            Some(Request::Follow(follow)) => Wire::decode(follow).map(Self::Follow),
            _ => Err(Error::invalid("the first message has to start or follow a task")),
        }
    }
}

impl Wire<AttachRequest> for TaskCommand {
    fn encode(self) -> AttachRequest {
        let request = match self {
            Self::Stop { reason } => Request::Stop(attach_request::Stop { reason }),
            Self::Answer(answer) => Request::Answer(answer.encode()),
        };
        AttachRequest { request: Some(request) }
    }

    fn decode(wire: AttachRequest) -> Result<Self> {
        match wire.request {
            Some(Request::Stop(stop)) => Ok(Self::Stop { reason: stop.reason }),
            Some(Request::Answer(answer)) => Wire::decode(answer).map(Self::Answer),
            _ => Err(malformed("command")),
        }
    }
}
