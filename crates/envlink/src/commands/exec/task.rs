//! Reading and stopping a command's task.

use envlink_api::{GetTask, Stop, Task};
use envlink_client::Client;
use envlink_policy::{Error, Result, TaskId};

/// Stops the command because of `error`, which then says so.
pub(super) async fn stop(client: &Client, id: &TaskId, error: Error) -> Error {
    let reason = Some(error.message.clone());
    let stop = Stop { environment: None, target: id.to_string(), reason, key: None };
    let fate = match client.call(stop).await {
        Ok(_) => "so the command was told to stop",
        Err(_) => "and the command could not be told to stop",
    };
    Error { message: format!("{}, {fate}", error.message), retryable: false, ..error }
}

pub(super) async fn get_task(client: &Client, id: &TaskId) -> Result<Task> {
    client.call(GetTask { task: id.to_string(), or_child: false, changes_so_far: false }).await
}
