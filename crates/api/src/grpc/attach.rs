//! The two kinds of message on an `Attach` stream.

use envlink_policy::{Error, Result};
use envlink_proto::v1::AttachRequest;
use envlink_proto::v1::attach_request::{self, Request};

use super::wire::{Wire, malformed};
use crate::{Attach, TaskCommand};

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
