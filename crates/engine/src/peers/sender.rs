//! Taking commands from a link's outbox. One leaves it only in the commit that stores its answer.

use std::path::PathBuf;

use envlink_lifecycle::{PeerCommand, Receipt, Work};
use envlink_policy::{CommandId, EnvironmentId, Error, PeerRef};

use super::delivery::BATCH;
use crate::effect::Topic;
use crate::failure::Result;
use crate::lookup;
use crate::tasks::{outbox, results};
use crate::txn::Txn;

pub const BATCH_BYTES: usize = 1 << 20;

/// The commands that may have reached the peer.
pub fn sent(txn: &Txn<'_>, peer: &EnvironmentId) -> Result<Vec<CommandId>> {
    Ok(txn.db.outbox.sent(peer)?)
}

/// The oldest commands, which count as sent from now on, and whether others may be ready behind them.
pub fn take(txn: &mut Txn<'_>, peer: &EnvironmentId) -> Result<(Vec<PeerCommand>, bool)> {
    let batch = txn.db.outbox.take(peer, BATCH as u32, BATCH_BYTES)?;
    let has_more = !batch.is_empty() && txn.db.outbox.count(peer)? > batch.len();
    Ok((batch, has_more))
}

pub fn store_answers(
    txn: &mut Txn<'_>,
    peer: &PeerRef,
    batch: &[PeerCommand],
    answers: Vec<Result<Receipt, Error>>,
) -> Result<()> {
    let link = lookup::link_of(txn, peer)?;
    let mut answered = batch.iter().zip(answers);
    answered.try_for_each(|(command, answer)| outbox::answered(txn, &link, command, answer))
}

/// The peer's store took none of the batch. A caller that is still waiting is told so, unless an earlier
/// copy of its command may have been taken. Returns whether any command has to be sent again.
pub fn not_stored(
    txn: &mut Txn<'_>,
    batch: &[PeerCommand],
    sent_before: &[CommandId],
    error: &Error,
) -> Result<bool> {
    let mut any_stays = false;
    for command in batch {
        match sent_before.contains(&command.id) || !txn.engine.answers.is_awaited(&command.id) {
            true => any_stays = true,
            false => outbox::fail(txn, command, error)?,
        }
    }
    Ok(any_stays)
}

/// A command whose files or code have to be uploaded.
pub struct Upload {
    pub command: PeerCommand,
    /// Where its code is.
    pub checkout: Option<PathBuf>,
    /// It may have reached the peer, together with its code.
    pub was_sent: bool,
}

/// The oldest.
pub fn next_upload(txn: &Txn<'_>, peer: &EnvironmentId) -> Result<Option<Upload>> {
    let Some((command, was_sent)) = txn.db.outbox.first_uploading(peer)? else { return Ok(None) };
    let task = command.work.expected_task().map_or(Ok(None), |task| txn.db.tasks.get(task))?;
    let checkout = task.and_then(|task| task.code_origin).map(|origin| origin.checkout);
    Ok(Some(Upload { command, checkout, was_sent }))
}

/// For a command that goes with its code. Returns whether it is still wanted.
pub fn mark_sent(txn: &mut Txn<'_>, peer: &EnvironmentId, command: &CommandId) -> Result<bool> {
    let is_wanted = outbox::is_for(txn, peer, command)?;
    if is_wanted {
        txn.db.outbox.set_sent(command, true)?;
    }
    Ok(is_wanted)
}

/// Stores the answer to such a command. Without one, the peer has declined to carry it out.
pub fn store_answer(
    txn: &mut Txn<'_>,
    peer: &PeerRef,
    command: PeerCommand,
    answer: Option<Result<Receipt, Error>>,
) -> Result<()> {
    let Some(answer) = answer else { return Ok(txn.db.outbox.set_sent(&command.id, false)?) };
    store_answers(txn, peer, &[command], vec![answer])?;
    if txn.db.outbox.count(&peer.environment_id)? > 0 {
        txn.publish(Topic::Outbox(peer.environment_id.clone()));
    }
    Ok(())
}

/// Lets a command go, or fails it. A remark tells the caller about the folder that its task will get.
pub fn uploaded(
    txn: &mut Txn<'_>,
    peer: EnvironmentId,
    command: &PeerCommand,
    outcome: Result<Option<String>, Error>,
) -> Result<()> {
    // Even one that fails may have held others back.
    txn.publish(Topic::Outbox(peer.clone()));
    if !outbox::is_for(txn, &peer, &command.id)? {
        return Ok(());
    }
    let remark = match outcome {
        Ok(remark) => remark,
        // Only the peer can say whether it has carried that one out.
        Err(_) if txn.db.outbox.get(&command.id)?.is_some_and(|(_, was_sent)| was_sent) => None,
        Err(error) => return outbox::turned_down(txn, &peer, command, &error),
    };
    // A tree that was recorded while the link was down may turn out not to be wanted.
    let is_unwanted = matches!(&command.work, Work::Start { spec, .. } if spec.base().is_none());
    if let Some(id) = command.work.expected_task().filter(|_| remark.is_some() || is_unwanted)
        && let Some(mut task) = txn.db.tasks.get(id)?
    {
        if is_unwanted && task.code_origin.take().is_some() {
            (task.sent, task.remark) = (None, None);
        }
        remark.iter().for_each(|remark| task.add_remark(remark));
        results::save(txn, &task)?;
    }
    Ok(txn.db.outbox.uploaded(command)?)
}
