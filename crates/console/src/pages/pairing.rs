//! Creating an invite, and redeeming one.

use envlink_policy::{Access, Grant, Result};
use maud::{Markup, html};

use super::{Page, PageContext, grant};
use crate::parts::{self, checkbox, optional};

pub(super) async fn invite(cx: &PageContext<'_>) -> Result<Page> {
    let editor = grant::Editor::new(cx, Grant::new(Access::ApprovalRequired)).await?;
    let body = html! {
        header.page {
            (parts::back("#/machines", "Machines"))
            h1 { "Create an invite" }
            p {
                "Whoever redeems it can send tasks to " (cx.overview.environment.label)
                ", within what you choose here."
            }
        }
        form.split id="invite" data-action="invite" data-preview={ "mutual " (grant::FIELDS) } {
            div.card.form {
                (editor.fields())
                div.columns {
                    (optional("valid-for", "The invite is good for", "up to 7d", "15m"))
                    (addresses("addresses", "Addresses", "This machine's own"))
                }
                (checkbox("mutual", "on", cx.query.has("mutual"), "Accept a link back",
                    "If the other machine's owner grants one when redeeming this, you can send tasks there too."))
            }
            aside.card.form {
                h2 { "What they may do here" }
                (editor.consequences())
                button.button.primary id="submit" { "Create the invite" }
                (parts::outcome())
            }
        }
    };
    Ok(Page { title: "Create an invite".into(), body })
}

pub(super) async fn link(cx: &PageContext<'_>) -> Result<Page> {
    let editor = grant::Editor::new(cx, Grant::new(Access::ReadOnly)).await?;
    let grants = cx.query.has("back");
    let body = html! {
        header.page {
            (parts::back("#/machines", "Machines"))
            h1 { "Redeem an invite" }
            p { "It comes from the other machine's console, or from " code { "envlink invite" } " there." }
        }
        form.split id="link" data-action="link" data-preview={ "back " (grant::FIELDS) } {
            div.card.form {
                label.field {
                    span { "Invite" }
                    textarea.mono name="invite" rows="4" required spellcheck="false" autocomplete="off"
                        placeholder="envlink1…" data-autofocus {}
                }
                div.columns {
                    (optional("label", "Call it", "optional", "The name that it suggests"))
                    (addresses("addresses", "Its addresses", "Those in the invite"))
                }
                (checkbox("back", "on", grants, "Also let that machine in here",
                    "Only if its invite accepts a link back."))
                // Hidden and not left out, so that the limits in it are still there when it is shown again.
                div.group hidden[!grants] {
                    (editor.fields())
                    (addresses("own-addresses", "This machine's addresses", "Its own"))
                }
            }
            aside.card.form {
                p { "You can then send tasks to that machine, within what its owner chose." }
                @if grants { h2 { "What they may do here" } (editor.consequences()) } @else { p.hint { "It gets no access to this one." } }
                button.button.primary id="submit" { "Link" }
                (parts::outcome())
            }
        }
    };
    Ok(Page { title: "Redeem an invite".into(), body })
}

fn addresses(field: &str, name: &str, usual: &str) -> Markup {
    optional(field, name, "host:port, optional", usual)
}
