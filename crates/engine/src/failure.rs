//! Why a transaction did not go through.

use envlink_policy::{Code, Error};
use envlink_store::StoreError;

pub type Result<T, E = Failure> = std::result::Result<T, E>;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Failure {
    /// The request is wrong or not allowed. That is an answer, and can be stored as one.
    Refused(Error),
    /// The node could not do its part. Nothing was decided, so the request can be repeated.
    Fault(Box<Error>),
    /// It needs a fact that [`DiskFacts`](crate::disk::DiskFacts) does not have yet.
    NeedsFacts,
}

pub trait CatchRefusal<T> {
    /// Makes a refusal the inner error, so that `?` passes on only the other failures.
    fn catch_refusal(self) -> Result<Result<T, Error>>;
}

impl<T> CatchRefusal<T> for Result<T> {
    fn catch_refusal(self) -> Result<Result<T, Error>> {
        match self {
            Ok(value) => Ok(Ok(value)),
            Err(Failure::Refused(error)) => Ok(Err(error)),
            Err(other) => Err(other),
        }
    }
}

pub(crate) fn refuse<T>(error: Error) -> Result<T> {
    Err(Failure::Refused(error))
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Refused(error)
    }
}

impl From<StoreError> for Failure {
    fn from(cause: StoreError) -> Self {
        Self::Fault(Box::new(cause.into()))
    }
}

impl From<envlink_crypto::NoRandomness> for Failure {
    fn from(cause: envlink_crypto::NoRandomness) -> Self {
        Self::Fault(Box::new(cause.into()))
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Refused(error) => error,
            Failure::Fault(error) => *error,
            Failure::NeedsFacts => {
                Self::new(Code::OrchestrationError, "the node could not finish its checks")
            }
        }
    }
}
