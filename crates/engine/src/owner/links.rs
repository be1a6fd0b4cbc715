//! What the owner lets go over a link.

use envlink_api::{Link, SetSendIgnored};
use envlink_policy::{Action, Actor};
use envlink_store::LinkRecord;

use crate::audit::{self, About};
use crate::failure::Result;
use crate::txn::Txn;
use crate::{links, lookup};

pub fn set_send_ignored(
    txn: &mut Txn<'_>,
    actor: &Actor,
    request: &SetSendIgnored,
) -> Result<Link> {
    actor.owner("let ignored files go over a link")?;
    let link =
        LinkRecord { send_ignored: request.is_on, ..lookup::link(txn, actor, &request.peer)? };
    txn.db.peers.put_link(&link)?;
    let goes = if link.send_ignored { "go" } else { "do not go" };
    let what = format!("the files that .worktreeinclude lists {goes} to \"{}\"", link.peer.label);
    audit::record(txn, actor, Action::AccessChanged, About::peer(&link.peer), what)?;
    Ok(links::view(txn, link))
}
