//! This machine's names for its peers. A peer only suggests one.

use std::iter::once;

use envlink_policy::{EnvironmentId, Error, Label, PeerRef};

use crate::failure::{Result, refuse};
use crate::txn::Txn;

/// Nobody relies on a shorter prefix of an id, and `a`, `b` and `dev` are fair labels.
const SHORTEST_ID: usize = 4;

/// The label that a peer already has here, or else the first free one like its suggestion.
pub(super) fn adopt(txn: &mut Txn<'_>, id: &EnvironmentId, suggested: &Label) -> Result<PeerRef> {
    let peers = txn.db.peers.all()?;
    if let Some(known) = peers.iter().find(|peer| peer.environment_id == *id) {
        return Ok(known.clone());
    }
    // A label wins over an id when either is typed, so one that is the beginning of another
    // machine's id would get that machine's tasks.
    let shadows_an_id = |label: &Label| {
        let text = label.as_str().to_ascii_lowercase();
        let mut ids = peers.iter().map(|peer| &peer.environment_id).chain([txn.here()]);
        text.len() >= SHORTEST_ID && ids.any(|id| id.as_str().starts_with(&text))
    };
    let is_free = |label: &Label| {
        labelled(&peers, label).is_none() && !is_own(txn, label) && !shadows_an_id(label)
    };
    let mut candidates = once(suggested.clone()).chain((2..).map(|n| suggested.numbered(n)));
    let label = candidates.find(is_free).unwrap_or_else(|| suggested.clone());
    assign(txn, id, label)
}

/// Gives a peer the label that the owner chose.
pub(super) fn assign(txn: &mut Txn<'_>, id: &EnvironmentId, label: Label) -> Result<PeerRef> {
    check_free(txn, id, &label)?;
    let peer = PeerRef { environment_id: id.clone(), label };
    txn.db.peers.name(&peer)?;
    Ok(peer)
}

pub(super) fn check_free(txn: &Txn<'_>, id: &EnvironmentId, label: &Label) -> Result<()> {
    let message = match labelled(&txn.db.peers.all()?, label) {
        _ if is_own(txn, label) => format!("this machine itself is named \"{}\"", txn.host().label),
        Some(other) if other.environment_id != *id => {
            format!("another machine is already named \"{}\" here", other.label)
        }
        _ => return Ok(()),
    };
    refuse(Error::invalid(message).help("choose another label with --as"))
}

/// A link wins over this machine when a label is typed, so it would get the tasks meant for here.
fn is_own(txn: &Txn<'_>, label: &Label) -> bool {
    txn.host().label.as_str().eq_ignore_ascii_case(label.as_str())
}

fn labelled<'a>(peers: &'a [PeerRef], label: &Label) -> Option<&'a PeerRef> {
    peers.iter().find(|peer| peer.label.as_str().eq_ignore_ascii_case(label.as_str()))
}
