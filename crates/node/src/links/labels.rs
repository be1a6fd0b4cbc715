//! This machine's names for its peers. A peer only suggests one.

use std::iter::once;

use envlink_policy::{EnvironmentId, Error, Label, PeerRef, Result};

use crate::step::Step;

/// Nobody relies on a shorter prefix of an id, and `a`, `b` and `dev` are fair labels.
const SHORTEST_ID: usize = 4;

/// The label that a peer already has here, or else the first free one like its suggestion.
pub(super) fn adopt(step: &Step<'_>, id: &EnvironmentId, suggested: &Label) -> Result<PeerRef> {
    let peers = step.tx.peers.all()?;
    if let Some(known) = peers.iter().find(|peer| peer.environment_id == *id) {
        return Ok(known.clone());
    }
    // A label wins over an id when either is typed, so one that is the beginning of another
    // machine's id would draw that machine's tasks.
    let own = &step.node.host.environment_id;
    let shadows = |label: &Label| {
        let (text, mut ids) = (
            label.as_str().to_ascii_lowercase(),
            peers.iter().map(|peer| &peer.environment_id).chain([own]),
        );
        text.len() >= SHORTEST_ID && ids.any(|id| id.as_str().starts_with(&text))
    };
    let is_free =
        |label: &Label| holder(&peers, label).is_none() && !is_own(step, label) && !shadows(label);
    let mut candidates =
        once(suggested.clone()).chain((2..).map(|number| suggested.numbered(number)));
    let label = candidates.find(is_free).unwrap_or_else(|| suggested.clone());
    assign(step, id, label)
}

/// Gives a peer the label that the owner chose.
pub(super) fn assign(step: &Step<'_>, id: &EnvironmentId, label: Label) -> Result<PeerRef> {
    check_free(step, id, &label)?;
    let peer = PeerRef { environment_id: id.clone(), label };
    step.tx.peers.name(&peer)?;
    Ok(peer)
}

pub(super) fn check_free(step: &Step<'_>, id: &EnvironmentId, label: &Label) -> Result<()> {
    if is_own(step, label) {
        return Err(Error::invalid(format!(
            "this machine itself goes by \"{}\"",
            step.node.host.label
        ))
        .help("choose another label with --as"));
    }
    match holder(&step.tx.peers.all()?, label) {
        Some(other) if other.environment_id != *id => {
            Err(Error::invalid(format!("another machine already goes by \"{}\" here", other.label))
                .help("choose another label with --as"))
        }
        _ => Ok(()),
    }
}

/// A link wins over this machine when a label is typed, so it would draw the tasks meant for here.
fn is_own(step: &Step<'_>, label: &Label) -> bool {
    step.node.host.label.as_str().eq_ignore_ascii_case(label.as_str())
}

fn holder<'a>(peers: &'a [PeerRef], label: &Label) -> Option<&'a PeerRef> {
    peers.iter().find(|peer| peer.label.as_str().eq_ignore_ascii_case(label.as_str()))
}
