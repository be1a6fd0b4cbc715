//! Making a link from an invite, and giving one up.

use envlink_api::{Linked, RedeemInvite};
use envlink_policy::{Action, Actor, EnvironmentId, Error, Label, LinkFault, PeerRef, Terms};
use envlink_store::{Contact, GrantRecord, LinkRecord, OfferedLink};

use super::{labels, records};
use crate::audit::{self, About};
use crate::failure::{Result, refuse};
use crate::tasks::outbox;
use crate::txn::Txn;
use crate::{grants, links, lookup, owner};

/// What redeeming an invite gave.
pub struct Paired {
    pub peer: EnvironmentId,
    /// The owner's label for the peer, if there is one, and the peer's own.
    pub label: Option<Label>,
    pub suggested: Label,
    pub link: OfferedLink,
    pub addresses_fixed: bool,
    /// The link that the peer was offered, with this machine's addresses if the owner chose them.
    pub link_back: Option<OfferedLink>,
}

/// Checks a request before its invite is spent on it. Returns the terms of the link back, if it asks
/// for one.
pub fn check(
    txn: &Txn<'_>,
    peer: &EnvironmentId,
    is_mutual: bool,
    request: &RedeemInvite,
) -> Result<Option<Terms>> {
    request.label.iter().try_for_each(|label| labels::check_free(txn, peer, label))?;
    let Some(change) = &request.grant else { return Ok(None) };
    if !is_mutual {
        let help = "leave --grant out, or on that machine run `envlink invite --mutual`; this invite has not been used";
        return refuse(
            Error::invalid("this invite is not mutual, so its machine cannot be given access here")
                .help(help),
        );
    }
    let grant = owner::grants::new(txn, change, "a grant")?;
    // The peer has no label here yet. Its id will do until its event stream brings the terms.
    Ok(Some(grants::terms(txn, Label::suggest(peer.short()), grant)))
}

pub fn store(txn: &mut Txn<'_>, actor: &Actor, paired: &Paired) -> Result<PeerRef> {
    let peer = match paired.label.clone() {
        Some(label) => labels::assign(txn, &paired.peer, label)?,
        None => labels::adopt(txn, &paired.peer, &paired.suggested)?,
    };
    let what = format!("linked to \"{}\" with {}", peer.label, paired.link.terms.grant);
    audit::record(txn, actor, Action::Linked, About::peer(&peer), what)?;
    records::store_link(
        txn,
        peer.clone(),
        paired.link.clone(),
        paired.addresses_fixed,
        Some(txn.now),
        None,
    )?;

    if let Some(OfferedLink { token, terms, addresses }) = paired.link_back.clone() {
        let what = format!("let \"{}\" in with {}", peer.label, terms.grant);
        audit::record(txn, actor, Action::Paired, About::peer(&peer), what)?;
        let record = records::new_grant(txn, peer.clone(), terms.grant, &token)?;
        owner::grants::save(txn, &GrantRecord { addresses, ..record })?;
    }
    Ok(peer)
}

/// The state of a new link, and whether it is final. `gave_grant` if a link back was offered.
pub fn outcome(
    txn: &Txn<'_>,
    peer: &PeerRef,
    is_mutual: bool,
    gave_grant: bool,
) -> Result<(Linked, bool)> {
    let (link, id, label) = (lookup::link_of(txn, peer)?, &peer.environment_id, &peer.label);
    let record = txn.db.peers.grant(id)?.filter(|_| gave_grant);
    let grant = record.map(|record| grants::view(txn, record));
    let is_unreached = grant.as_ref().is_some_and(|grant| !grant.used);
    let note = if is_unreached {
        Some(format!(
            "\"{label}\" has not reached this machine yet, and keeps trying; on {label}, `envlink ping {}` shows why",
            link.terms.known_as
        ))
    } else {
        (is_mutual && grants::active(txn, id)?.is_none()).then(|| format!(
            "the invite was mutual, but without --grant \"{label}\" has no access here; to let it in, run `envlink invite`"
        ))
    };
    let is_final = link.contact != Contact::Unknown && !is_unreached;
    Ok((Linked { link: links::view(txn, link), grant, note }, is_final))
}

/// The machine whose link the owner wants to give up.
pub fn find(txn: &Txn<'_>, actor: &Actor, typed: &str) -> Result<PeerRef> {
    actor.owner("give up links")?;
    Ok(lookup::link(txn, actor, typed)?.peer)
}

pub fn remove(txn: &mut Txn<'_>, actor: &Actor, peer: &PeerRef) -> Result<LinkRecord> {
    let link = lookup::link_of(txn, peer)?;
    records::forget_offer(txn, &peer.environment_id)?;
    outbox::abandon_all(txn, &link, &link.reference().fault(&LinkFault::Unlinked))?;
    txn.db.peers.remove_link(&peer.environment_id)?;
    txn.engine.loads.lock().remove(&peer.environment_id);
    // A worker finds out when it next calls.
    if !matches!(link.contact, Contact::Ended(_)) && link.worker.is_none() {
        txn.db.revocations.add(&link, txn.now)?;
    }
    let what = format!("removed the link to \"{}\"", link.peer.label);
    audit::record(txn, actor, Action::Unlinked, About::peer(&link.peer), what)?;
    Ok(link)
}
