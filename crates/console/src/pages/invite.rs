//! One invite: its own terms, and what has become of it.

use envlink_api::{Invitation, InviteState, brief_address};
use envlink_policy::{Error, Result, words};
use jiff::Timestamp;
use maud::{Markup, html};

use super::{Page, PageContext, grant};
use crate::parts::{self, Tone};
use crate::prose;

pub(super) fn page(cx: &PageContext<'_>, id: &str) -> Result<Page> {
    let invite = cx.invites.get(id).ok_or_else(|| {
        Error::invalid("this console does not have that invite").help("create a new one")
    })?;
    let invitation = &invite.invitation;
    let terms =
        invitation.grant.as_ref().ok_or_else(|| Error::invalid("that invite is for workers"))?;
    let state = cx.overview.invites.iter().find(|state| state.invite_id == id);
    let time_left = Timestamp::now().duration_until(invitation.expires_at).try_into().ok();
    let (tone, status, details) = match (state, time_left) {
        (Some(InviteState { used_by: Some(peer), .. }), _) => {
            let details = html! { p {
                "It was used by " a href={ "#/machines/" (peer) } { (cx.name(peer)) }
                ", and works for no other machine."
            } };
            (Tone::Plain, "used", details)
        }
        (_, None) => {
            let details = html! { p { "It expired " (parts::time(invitation.expires_at)) "." } };
            (Tone::Bad, "expired", details)
        }
        (None, _) => (Tone::Bad, "unknown", html! { p { "The node no longer lists it." } }),
        (Some(_), Some(time_left)) => {
            cx.rerender_on(tokio::time::sleep(time_left));
            (Tone::Good, "not used yet", line(invitation))
        }
    };
    let body = html! {
        header.page {
            (parts::back("#/machines", "Machines"))
            div.line {
                h1 { "Your invite for " (terms.access) " access" }
                a.button href="#/machines/invite" { "Create another" }
            }
        }
        div.split id="invitation" {
            div.card.form.invitation { p { (parts::badge(tone, status)) } (details) }
            aside.card.form {
                h2 { "Its terms" }
                (grant::terms(terms, invite.grant_lifetime))
                @if invitation.mutual { p.hint { "It also accepts a link back, if the other machine's owner grants one." } }
            }
        }
    };
    Ok(Page { title: "Invite".into(), body })
}

fn line(invitation: &Invitation) -> Markup {
    let addresses = invitation.addresses.iter().map(|address| brief_address(address));
    html! {
        pre id="invite-line" { (invitation.invite.expose()) }
        button.button type="button" data-copy="invite-line" { "Copy" }
        p.hint {
            "It works once, and expires " (parts::time(invitation.expires_at))
            ". Paste it into the other machine's console, or into "
            code { "envlink link" } ". That machine has to reach " (words::list(addresses, "or")) "."
        }
        @for caveat in &invitation.caveats {
            (parts::callout(Tone::Attention, html! { p { (prose::text(caveat)) } }))
        }
    }
}
