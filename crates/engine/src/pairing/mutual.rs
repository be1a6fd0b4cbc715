//! Both directions from one invite.
//!
//! The machine that redeems the invite sends a token of its own along, and stores its link and its
//! grant in one commit when the answer comes. The machine that made the invite keeps that token aside
//! until the caller uses its own, which proves that commit. So a lost answer leaves no link back, and
//! no crash leaves a link back whose token is unknown.

use envlink_policy::{Action, EnvironmentId};

use super::{addresses, records};
use crate::audit;
use crate::effect::{Effect, Topic};
use crate::failure::Result;
use crate::txn::Txn;

/// A guest has opened its event stream, and says where it is. Any link that it offered now takes effect.
pub(crate) fn subscribed(txn: &mut Txn<'_>, peer: &EnvironmentId, told: &[String]) -> Result<()> {
    txn.publish(Topic::Subscribed(peer.clone()));
    if let Some(record) = txn.db.peers.grant(peer)?.filter(|record| record.token_used)
        && let Some(offered) = record.offered_link
    {
        let what = format!("gave this machine a link back with {}", offered.terms.grant);
        audit::by_peer(txn, &record.peer, Action::Linked, what)?;
        records::store_link(txn, record.peer, offered, false, None, None)?;
    } else if let Some(mut link) = txn.db.peers.link(peer)? {
        addresses::learn(txn, &mut link, told.to_vec());
        txn.db.peers.put_link(&link)?;
        txn.after_commit(Effect::Redial(peer.clone()));
    }
    Ok(())
}
