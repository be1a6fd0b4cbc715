//! `--forward`.

use std::pin::pin;

use envlink_api::{FollowTask, Forwarding};
use envlink_client::{AttachedTask, Client};
use envlink_lifecycle::Status;
use envlink_policy::{Result, TaskId};
use futures::future::try_join_all;

use super::task::{get_task, stop};
use crate::commands::forward::Ports;
use crate::output::{self, Exit};

/// A command whose port cannot be forwarded is stopped.
pub(super) async fn forward_while(
    running: impl Future<Output = Result<Exit>>,
    client: &Client,
    id: &TaskId,
    ports: &[Ports],
) -> Result<Exit> {
    let mut running = pin!(running);
    let forwarding = try_join_all(ports.iter().map(|ports| forward(client, id, *ports)));
    let error = tokio::select! {
        biased;
        exit = &mut running => return exit,
        Err(error) = forwarding => stop(client, id, error).await,
    };
    match get_task(client, id).await.map(|task| task.status) {
        // It had ended before its port was reached.
        Ok(Status::Completed | Status::Failed) => running.await,
        _ => Err(error),
    }
}

async fn forward(client: &Client, id: &TaskId, ports: Ports) -> Result<()> {
    let task = id.to_string();
    let request = FollowTask { task, after_position: 0, without_output: true, paced: false };
    let mut news = AttachedTask::follow(client, request);
    loop {
        match news.next().await?.task {
            Some(task) if task.status.is_final() => return Ok(()),
            Some(task) if task.child_thread_id.is_some() => break,
            _ => {}
        }
    }
    drop(news);
    let tell = |forwarding: &Forwarding| {
        output::progress(&ports.describe(forwarding));
        Ok(())
    };
    ports.forward(client, id.to_string(), tell).await
}
