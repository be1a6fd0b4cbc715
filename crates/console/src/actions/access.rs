//! Pairing, and changing what machines may do.

use envlink_api::{
    ChangeGrant, CreateInvite, DeleteLink, ForgetPeer, Linked, RedeemInvite, RevokeGrant,
    SetSendIgnored,
};
use envlink_client::Client;
use envlink_policy::{Result, duration};

use super::done::Done;
use crate::fields::Fields;
use crate::invites::{CreatedInvite, Invites};
use crate::pages::grant;

const MACHINES: &str = "#/machines";

pub(super) async fn invite(client: &Client, invites: &Invites, form: &Fields) -> Result<Done> {
    let request = CreateInvite {
        grant: grant::read(form)?,
        addresses: form.words("addresses"),
        valid_for: form.get("valid-for").map(duration::parse).transpose()?,
        mutual: form.has("mutual"),
        workers: None,
    };
    let grant_lifetime = request.grant.expires_in.flatten();
    let invitation = client.call(request).await?;
    let address = format!("#/machines/invite/{}", invitation.invite_id);
    invites.add(CreatedInvite { invitation, grant_lifetime });
    Ok(Done::default().at(address))
}

pub(super) async fn link(client: &Client, form: &Fields) -> Result<Done> {
    let request = RedeemInvite {
        invite: form.required("invite")?.into(),
        label: form.parsed("label")?,
        addresses: form.words("addresses"),
        grant: form.has("back").then(|| grant::read(form)).transpose()?,
        own_addresses: if form.has("back") { form.words("own-addresses") } else { Vec::new() },
    };
    let Linked { link, grant, note } = client.call(request).await?;
    let back = grant.as_ref().map(|given| format!(" It has {} access here.", given.grant.access));
    // Without a grant, the note says only what the form did.
    let note = grant.and(note).map(|note| format!(" Note that {note}."));
    let more = String::from_iter(back.into_iter().chain(note));
    Ok(Done::say(format!("Linked to {} with {} access.{more}", link.label, link.access))
        .at(MACHINES))
}

pub(super) async fn change(client: &Client, form: &Fields) -> Result<Done> {
    let request = ChangeGrant {
        peer: form.required("machine")?,
        change: grant::read(form)?,
        if_revision: Some(form.required("revision")?),
    };
    let changed = client.call(request).await?;
    let (label, grant) = (changed.after.label, changed.after.grant);
    let verdict = if changed.before == grant { "Nothing was changed" } else { "Saved" };
    Ok(Done::say(format!("{verdict}. {label} has {} access.", grant.access)).at(MACHINES))
}

pub(super) async fn send_ignored(client: &Client, form: &Fields) -> Result<Done> {
    client.call(SetSendIgnored { peer: form.required("machine")?, is_on: form.has("on") }).await?;
    Ok(Done::default())
}

pub(super) async fn revoke(client: &Client, form: &Fields) -> Result<Done> {
    let label = client.call(RevokeGrant { peer: form.required("machine")? }).await?.label;
    Ok(Done::say(format!("Revoked the access of {label}.")).at(MACHINES))
}

/// The machines page shows a notice until that machine has been notified.
pub(super) async fn unlink(client: &Client, form: &Fields) -> Result<Done> {
    let label = client.call(DeleteLink { peer: form.required("machine")? }).await?.label;
    Ok(Done::say(format!("Unlinked from {label}.")).at(MACHINES))
}

pub(super) async fn forget(client: &Client, form: &Fields) -> Result<Done> {
    let label =
        client.call(ForgetPeer { peer: form.required("machine")?, force: true }).await?.label;
    Ok(Done::say(format!("Removed {label}.")).at(MACHINES))
}
