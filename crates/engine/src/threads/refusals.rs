//! What a refused request leaves behind.

use envlink_lifecycle::{Attachment, ItemKind};
use envlink_policy::{Class, Error};

use crate::auth::Authenticated;
use crate::effect::Effect;
use crate::failure::{Failure, Result};
use crate::txn::{RefusedSend, Txn};
use crate::{audit, lookup, transcript};

/// Tries a write for `caller`. A refusal undoes it, is recorded, and is the inner error.
pub(crate) fn attempt<'a, T>(
    txn: &mut Txn<'a>,
    caller: &Authenticated,
    work: impl FnOnce(&mut Txn<'a>, &Authenticated) -> Result<T>,
) -> Result<Result<T, Error>> {
    let (effects, dirty, db) = (txn.effects.len(), txn.dirty.clone(), txn.db);
    let failure = match db.attempt(|| work(txn, caller)) {
        Ok(value) => return Ok(Ok(value)),
        Err(failure) => failure,
    };
    txn.effects.truncate(effects);
    txn.dirty = dirty;
    let refused_send = txn.refused_send.take();
    let Failure::Refused(error) = failure else { return Err(failure) };
    if let Some(send) = refused_send {
        note(txn, send)?;
    }
    // The owner's typing mistakes are not recorded. Whatever a guest is refused is.
    if error.code.class() == Class::Refused || caller.actor.guest().is_some() {
        audit::refusal(txn, &caller.actor, &error)?;
    }
    Ok(Err(caller.with_access(txn, error)))
}

/// Takes back the files that an earlier try gave a thread, for the messages that this try has refused.
pub(crate) fn detach(txn: &mut Txn<'_>, is_refused: impl Fn(&[Attachment]) -> bool) {
    let refused = txn.disk.attached().filter(|(files, _)| is_refused(files));
    txn.effects.extend(refused.map(|(_, paths)| Effect::Detach(paths.clone())));
}

/// A sender that keeps trying leaves one note.
fn note(txn: &mut Txn<'_>, RefusedSend { target, sender, text }: RefusedSend) -> Result<()> {
    if transcript::last_item(txn, &target)?.is_some_and(|last| last.content == text.as_bytes()) {
        return Ok(());
    }
    let thread = lookup::load_thread(txn, &target)?;
    transcript::add(txn, &thread, ItemKind::RefusedSend, &text, sender.as_ref())
}
