//! Notifying the owner. Each channel has a loop of its own, so one that hangs holds up no other, and no work.

mod desktop;
mod message;
mod ntfy;
mod program;

use std::collections::HashSet;
use std::time::Duration;

use envlink_api::{Channel, Finding, NotificationResult, NotificationResults, TestNotifications};
use envlink_engine::auth::Credentials;
use envlink_engine::{Topic, notifications};
use envlink_platform::expand_tilde;
use envlink_policy::{Code, Error, Result};
use futures::future::join_all;
use tokio::process::Command;
use tokio::time::sleep;

use self::message::Message;
use crate::node::Node;

/// How long a terminal gets to show something before it is sent.
const HEAD_START: Duration = Duration::from_millis(500);
/// Lets what happens together go together.
const FIRST_PAUSE: Duration = Duration::from_millis(500);
/// The pause doubles up to this, for as long as there is something to send after each.
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

pub(crate) async fn run(node: Node, channel: Channel) {
    let reloads = node.signals.subscribe([Topic::Settings]);
    while !node.shutdown.is_cancelled() {
        while !is_configured(&node, channel) {
            reloads.changed().await;
        }
        serve(&node, channel).await;
    }
}

fn is_configured(node: &Node, channel: Channel) -> bool {
    node.config().notify.channels().contains(&channel)
}

/// Returns once the channel has left the config.
async fn serve(node: &Node, channel: Channel) {
    let changes = node.signals.subscribe([Topic::Work, Topic::Terminals]);
    let mut pause = FIRST_PAUSE;
    // What a shutdown interrupts is sent after the next start.
    while node.shutdown.run_until_cancelled(sleep(pause)).await.is_some()
        && is_configured(node, channel)
    {
        // The store has logged its own failure.
        if send_due(node, channel).await == Ok(false) {
            pause = FIRST_PAUSE;
            changes.changed().await;
        } else {
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
    }
}

/// Returns whether anything was due.
async fn send_due(node: &Node, channel: Channel) -> Result<bool> {
    let look = || {
        let shown = node.terminals.shown();
        node.read(move |txn| notifications::due(txn, channel, &shown))
    };
    let earlier: HashSet<_> = look().await?.into_iter().map(|own| own.subject).collect();
    if earlier.is_empty() {
        return Ok(false);
    }
    sleep(HEAD_START).await;
    let mut due = look().await?;
    due.retain(|own| earlier.contains(&own.subject));
    for batch in message::batches(&due) {
        if send(node, channel, &Message::of(node, &batch)).await.is_err_and(|error| error.retryable)
        {
            break;
        }
        node.retry(move |txn| notifications::mark_sent(txn, channel, &batch)).await;
    }
    Ok(!due.is_empty())
}

/// A message whose error is `retryable` is sent again.
async fn send(node: &Node, channel: Channel, message: &Message) -> Result<()> {
    let settings = &node.config().notify;
    let sent = match (channel, settings.command.split_first(), &settings.ntfy) {
        (Channel::Command, Some((name, arguments)), _) => {
            let mut command = Command::new(expand_tilde(name.as_ref()));
            command.args(arguments);
            program::run(node, command, &message.json_line()).await
        }
        (Channel::Ntfy, _, Some(topic)) => ntfy::publish(topic, message).await,
        (Channel::Desktop, ..) => program::run(node, desktop::command(message), "").await,
        // A reload has just removed it.
        _ => Ok(()),
    };
    let mut failures = node.notify_failures.lock();
    match &sent {
        Ok(()) => drop(failures.remove(&channel)),
        Err(error) if failures.insert(channel, error.clone()).as_ref() != Some(error) => {
            tracing::warn!(%channel, "a notification failed: {}", error.message);
        }
        Err(_) => {}
    }
    sent
}

pub(crate) async fn test(
    node: &Node,
    who: &Credentials,
    _: TestNotifications,
) -> Result<NotificationResults> {
    node.read_as(who, |_, caller| Ok(caller.owner("test notifications")?)).await?;
    let (channels, message) = (node.config().notify.channels(), &Message::test(node));
    if channels.is_empty() {
        return Err(Error::new(
            Code::InvalidRequest,
            "this node's config has no way to notify you",
        )
        .help(
            "set `command`, `ntfy` or `desktop` under [notify] in the config, and run `envlink reload`",
        ));
    }
    let try_one = async |channel| NotificationResult {
        channel,
        error: send(node, channel, message).await.err(),
    };
    Ok(NotificationResults { channels: join_all(channels.into_iter().map(try_one)).await })
}

/// How each channel did when it was last used.
pub(crate) fn health(node: &Node) -> Vec<Finding> {
    let failures = node.notify_failures.lock();
    let finding = |channel: Channel| match failures.get(&channel) {
        None => Finding::ok("notify", "nothing has failed; `envlink notify test` tries it")
            .about(channel),
        Some(error) => {
            let message = format!("the last notification failed: {}", error.message);
            let help = format!(
                "check `{channel}` under [notify] in the config, and run `envlink notify test`"
            );
            Finding::problem("notify", "notify_failed", message, help).about(channel)
        }
    };
    node.config().notify.channels().into_iter().map(finding).collect()
}
