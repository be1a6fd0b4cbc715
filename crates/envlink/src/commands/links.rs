//! `link`, `links`, `access`, `send-ignored`, `revoke`, `unlink` and `forget`.

use envlink_api::{
    ChangeGrant, DeleteLink, ForgetPeer, GrantStatus, Linked, Links, ListLinks, OpenWorkerInvite,
    RedeemInvite, RevokeGrant, SetSendIgnored, brief_address,
};
use envlink_client::Client;
use envlink_policy::{Answerer, Error, GrantChange, Label, Result};

use crate::commands::grant_options::GrantOptions;
use crate::input;
use crate::output::{self, Exit, Output};
use crate::table::{in_sandbox, or_dash, table, when};

#[derive(Debug, clap::Args)]
#[command(
    after_help = "Examples:\n  ssh box envlink invite --access auto | envlink link -\n  ssh box envlink invite --access auto --mutual | envlink link - --grant read-only"
)]
pub(crate) struct Link {
    /// The line that `envlink invite` printed, or - to read it from standard input
    #[arg(required = true)]
    invite: Vec<String>,
    /// What to call that machine here [default: the name that it suggests]
    #[arg(long = "as", value_name = "LABEL")]
    label: Option<Label>,
    /// Where to reach it, in place of the invite's addresses; repeat for more
    #[arg(long = "address", value_name = "HOST:PORT")]
    addresses: Vec<String>,
    /// With a mutual invite: also give that machine this access here
    #[arg(long, value_name = "ACCESS")]
    grant: Option<envlink_policy::Access>,
    /// With --grant: where it can reach this machine; repeat for more [default: this machine's addresses, as they change]
    #[arg(long = "own-address", value_name = "HOST:PORT")]
    own_addresses: Vec<String>,
    #[command(flatten)]
    options: GrantOptions,
}

#[derive(Debug, clap::Args)]
#[command(
    after_help = "Example:\n  envlink access laptop auto --project app\n\nOptions that are left out stay as they are. Running work that the new access does not allow is interrupted."
)]
pub(crate) struct Access {
    /// The machine's label or id
    peer: String,
    /// read-only, approval-required, auto-accept-edits, auto or full-access
    access: Option<envlink_policy::Access>,
    /// Change nothing unless the grant is still at this revision, as `links --json` gave it
    #[arg(long, value_name = "REVISION")]
    if_revision: Option<String>,
    #[command(flatten)]
    options: GrantOptions,
}

#[derive(Debug, clap::Args)]
pub(crate) struct Peer {
    /// The machine's label or id
    peer: String,
}

impl Link {
    pub(crate) async fn run(self, client: &Client, output: Output) -> Result<Exit> {
        let Self { invite, label, addresses, grant, own_addresses, options } = self;
        let change = options.with(grant);
        if grant.is_none() && (change != GrantChange::default() || !own_addresses.is_empty()) {
            return Err(Error::invalid(
                "these options set that machine's access here, so they need --grant",
            )
            .help(
                "add --grant ACCESS; what this machine may do there is set by `envlink invite`",
            ));
        }
        let (invite, grant) = (input::invite(&invite)?.into(), grant.map(|_| change));
        let linked =
            client.call(RedeemInvite { invite, label, addresses, grant, own_addresses }).await?;
        linked.note.iter().for_each(|note| output::attention("note", note));
        output.result(&linked, |Linked { link, grant, .. }| {
            let approvals = match (link.access, link.approvals) {
                (envlink_policy::Access::ReadOnly | envlink_policy::Access::FullAccess, _) => {
                    String::new()
                }
                (_, Answerer::Caller) => " You answer its approvals here.".to_owned(),
                (_, Answerer::Here) => format!(" Its approvals are answered on {}.", link.label),
            };
            let mut text = format!(
                "Linked to \"{}\" with {} access{}.{approvals}\n",
                link.label,
                link.access,
                in_sandbox(link.sandbox.is_some())
            );
            if let Some(given) = grant {
                text += &format!("\"{}\" has {} access here:\n", given.label, given.grant.access);
                let end =
                    given.grant.expires_at.map(|end| format!("The access ends {}.", when(end)));
                let points = given.grant.allowances().into_iter().chain(end);
                text.extend(points.map(|point| format!("  - {point}\n")));
            }
            text
        })
    }
}

impl Access {
    pub(crate) async fn run(self, client: &Client, output: Output) -> Result<Exit> {
        let Self { peer, access, if_revision, options } = self;
        let changed =
            client.call(ChangeGrant { peer, change: options.with(access), if_revision }).await?;
        let (label, before, after) = (&changed.after.label, &changed.before, &changed.after.grant);
        if after.approvals == Answerer::Caller && before.approvals != Answerer::Caller {
            output::attention(
                "note",
                &format!(
                    "the person at \"{label}\" can now approve anything, any command included"
                ),
            );
        }
        output.result(&changed, |_| match before == after {
            true => format!("\"{label}\" has {after}. Nothing was changed."),
            false => format!("The grant of \"{label}\":\n  before: {before}\n  after:  {after}"),
        })
    }
}

#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  envlink send-ignored box")]
pub(crate) struct SendIgnored {
    /// The machine's label or id
    peer: String,
    /// Stop sending them
    #[arg(long)]
    off: bool,
}

impl SendIgnored {
    pub(crate) async fn run(self, client: &Client, output: Output) -> Result<Exit> {
        output.result(&client.call(SetSendIgnored { peer: self.peer, is_on: !self.off }).await?, |link| {
            let are_sent = if link.send_ignored { "are sent" } else { "are not sent" };
            format!("The ignored files that .worktreeinclude lists {are_sent} to \"{}\" with new tasks.", link.label)
        })
    }
}

#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  envlink forget laptop")]
pub(crate) struct Forget {
    /// The machine's label or id
    peer: String,
    /// Forget it even if it has not been notified of the unlink, which leaves your access there active
    #[arg(long)]
    force: bool,
}

impl Forget {
    pub(crate) async fn run(self, client: &Client, output: Output) -> Result<Exit> {
        let forgotten = client.call(ForgetPeer { peer: self.peer, force: self.force }).await?;
        output.result(&forgotten, |peer| format!("Forgot \"{}\".", peer.label))
    }
}

impl Peer {
    pub(crate) async fn revoke(self, client: &Client, output: Output) -> Result<Exit> {
        output.result(&client.call(RevokeGrant { peer: self.peer }).await?, |grant| {
            format!(
                "Revoked the access of \"{}\". Its work here is stopped, and its records stay.",
                grant.label
            )
        })
    }

    pub(crate) async fn unlink(self, client: &Client, output: Output) -> Result<Exit> {
        let unlinked = client.call(DeleteLink { peer: self.peer }).await?;
        unlinked.note.iter().for_each(|note| output::attention("warning", note));
        output.result(&unlinked, |unlinked| format!("Unlinked from \"{}\".", unlinked.label))
    }
}

pub(crate) async fn list(client: &Client, output: Output) -> Result<Exit> {
    output.result(
        &client.call(ListLinks {}).await?,
        |Links { links, grants, unlinking, worker_invites, .. }| {
            let rows = grants.iter().map(|grant| {
                [
                    grant.label.to_string(),
                    grant.environment_id.short().into(),
                    match grant.status {
                        GrantStatus::Active if !grant.used => "not used yet".into(),
                        GrantStatus::Revoked if grant.given_up => "given up".into(),
                        status => status.to_string(),
                    },
                    grant.last_seen_at.map_or("never".into(), when),
                    grant.grant.to_string(),
                ]
            });
            let grants = table(
                ["GRANTED TO", "ID", "STATUS", "SEEN", "GRANT"],
                rows,
                "No machine has access here. `envlink invite` gives access to one.\n",
            );
            let errors = links.iter().filter_map(|link| link.last_error.as_ref());
            let errors: String = errors.map(|error| format!("  {}\n", error.message)).collect();
            let untold = unlinking.iter().map(|peer| {
                format!("  \"{}\" has not been notified of the unlink yet\n", peer.label)
            });
            let errors = errors + &String::from_iter(untold);
            let invites = String::from_iter(worker_invites.iter().map(invite_line));
            format!("{}{errors}{invites}{}\n{grants}", link_table(links), machine_table(links))
        },
    )
}

fn machine_table(links: &[envlink_api::Link]) -> String {
    let row = |link: &envlink_api::Link| {
        let machine = link.machine.as_ref()?;
        let tags = Vec::from_iter(machine.all_tags().map(ToString::to_string)).join(", ");
        Some([link.label.to_string(), or_dash(link.load), machine.to_string(), tags])
    };
    let rows = table(["MACHINE", "LOAD", "HARDWARE", "TAGS"], links.iter().filter_map(row), "");
    if rows.is_empty() { rows } else { format!("\n{rows}") }
}

fn invite_line(OpenWorkerInvite { tag, places, expires_at }: &OpenWorkerInvite) -> String {
    let expiry = when(*expires_at);
    format!(
        "  {places} more can join as workers with the tag {tag}; that invite expires {expiry}\n"
    )
}

pub(super) fn link_table(links: &[envlink_api::Link]) -> String {
    let rows = links.iter().map(|link| {
        let expiry =
            link.expires_at.map(|expiry| format!(", ends {}", when(expiry))).unwrap_or_default();
        [
            link.label.to_string(),
            link.environment_id.short().into(),
            link.status.to_string(),
            format!(
                "{}{}{expiry}{}",
                link.access,
                in_sandbox(link.sandbox.is_some()),
                if link.send_ignored { ", gets ignored files" } else { "" }
            ),
            link.last_reached_at.map_or("never".into(), when),
            or_dash(link.route.as_ref().map(|route| format!("{} via {}", route.kind, route.via))),
            match link.worker {
                true => "(a worker)".into(),
                false => link
                    .addresses
                    .iter()
                    .map(|address| brief_address(address))
                    .collect::<Vec<_>>()
                    .join(", "),
            },
        ]
    });
    let empty = "This machine has access to no other. `envlink link` accepts an invite.\n";
    table(["LINK TO", "ID", "STATUS", "ACCESS", "REACHED", "ROUTE", "ADDRESSES"], rows, empty)
}
