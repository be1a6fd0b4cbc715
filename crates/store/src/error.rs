//! The store's failures, and the messages that a user sees for them.

use std::io::ErrorKind;

use envlink_policy::{Code, Error};
use rusqlite::ErrorCode;

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error(transparent)]
    Sql(#[from] rusqlite::Error),
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error("the store has format {0}")]
    TooNew(u32),
    #[error("the store is damaged: {0}")]
    Damaged(String),
    #[error("the store is closed")]
    Closed,
}

/// The cause goes to the log. The user gets what it means.
impl From<StoreError> for Error {
    fn from(cause: StoreError) -> Self {
        tracing::error!(%cause, "the store failed");
        let code = match &cause {
            StoreError::Sql(error) => error.sqlite_error_code(),
            StoreError::Io(error) if error.kind() == ErrorKind::StorageFull => {
                Some(ErrorCode::DiskFull)
            }
            _ => None,
        };
        let (what, help) = match (&cause, code) {
            (StoreError::TooNew(_), _) => {
                ("was written by a newer version of envlink", "upgrade envlink")
            }
            (StoreError::Damaged(_), _)
            | (_, Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase)) => {
                ("is damaged", "restore the node's home from a backup")
            }
            (_, Some(ErrorCode::DiskFull)) => {
                ("is on a full disk", "free some space and try again")
            }
            (StoreError::Io(_), _)
            | (_, Some(ErrorCode::ReadOnly | ErrorCode::CannotOpen | ErrorCode::SystemIoFailure)) => {
                ("cannot be written", "check the disk and the permissions of the node's home")
            }
            _ => ("failed", "try again; the node's log has the cause"),
        };
        let message = format!("the node's store {what}{}", Self::UNCHANGED);
        Self::new(Code::OrchestrationError, message).help(help)
    }
}
