//! An [`Error`] as a gRPC status, and back.

use envlink_policy::{Class, Error};
use envlink_proto::v1;
use prost::Message;
use tonic::metadata::MetadataValue;
use tonic::{Code, Status};

use crate::Wire;

const TRAILER: &str = "envlink-error-bin";
/// HTTP/2 peers refuse trailers much longer than 16 KiB, and the error would be lost with them.
const LONGEST_TEXT: usize = 1_000;

/// How a call failed.
#[derive(Debug)]
pub enum Failure {
    /// The other side answered with an error.
    Refused(Error),
    /// It answered with something that this version cannot read.
    Unreadable,
    /// The request or the answer was larger than a message may be.
    TooLarge,
    /// It did not answer.
    Transport(Box<Status>),
}

/// The answer to a caller that would wait, when too many do. It is to hang up and ask again.
pub fn busy() -> Error {
    let message = "too many callers are waiting for the node's limit on open files";
    Error::new(envlink_policy::Code::OrchestrationError, message)
        .help("close the connection, and try again in a moment")
}

pub fn encode(mut error: Error) -> Status {
    let code = match error.code.class() {
        Class::Usage => Code::InvalidArgument,
        Class::Refused => Code::PermissionDenied,
        Class::Missing => Code::NotFound,
        Class::Unlinked => Code::Unauthenticated,
        Class::Unreachable => Code::Unavailable,
        Class::Failed => Code::Internal,
    };
    let texts = [Some(&mut error.message), error.help.as_mut(), error.stderr.as_mut()];
    for text in texts.into_iter().flatten() {
        *text = envlink_policy::text::abridged(text, LONGEST_TEXT, " … ");
    }
    let mut status = Status::new(code, envlink_policy::text::one_line(&error.message, 300));
    let error: v1::Error = error.encode();
    status.metadata_mut().insert_bin(TRAILER, MetadataValue::from_bytes(&error.encode_to_vec()));
    status
}

impl From<Status> for Failure {
    fn from(status: Status) -> Self {
        let Some(trailer) = status.metadata().get_bin(TRAILER) else {
            return match status.code() {
                Code::Unimplemented => Self::Unreadable,
                Code::OutOfRange => Self::TooLarge,
                _ => Self::Transport(status.into()),
            };
        };
        let wire = trailer.to_bytes().ok().and_then(|bytes| v1::Error::decode(bytes).ok());
        wire.and_then(|wire| Wire::decode(wire).ok()).map_or(Self::Unreadable, Self::Refused)
    }
}
