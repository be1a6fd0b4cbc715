//! `invite`.

use std::time::Duration;

use envlink_api::{CreateInvite, Invitation};
use envlink_client::Client;
use envlink_policy::{Access, Answerer, Grant, Result, Sight, duration, words};

use super::links::brief;
use crate::args::grant::GrantOptions;
use crate::output::{self, Exit, Output};
use crate::table::when;

#[derive(Debug, clap::Args)]
#[command(
    after_help = "Example, from the machine that is to delegate:\n  ssh box envlink invite --access auto-accept-edits --project app | envlink link -"
)]
pub(crate) struct Invite {
    /// The most that it may do: read-only, approval-required, auto-accept-edits, auto or full-access
    #[arg(long)]
    access: Access,
    /// Where it can reach this machine; repeat for more [default: this machine's addresses, as they change]
    #[arg(long = "address", value_name = "HOST:PORT")]
    addresses: Vec<String>,
    /// How long the invite can be redeemed, up to 7d [default: 15m]
    #[arg(long, value_name = "DURATION", value_parser = duration::parse)]
    valid_for: Option<Duration>,
    /// Also take a link back, if the other machine's owner gives one with `envlink link --grant`
    #[arg(long)]
    mutual: bool,
    #[command(flatten)]
    options: GrantOptions,
}

impl Invite {
    pub(crate) async fn run(self, client: &Client, output: Output) -> Result<Exit> {
        let Self { access, addresses, valid_for, mutual, options } = self;
        let invitation = client
            .call(CreateInvite { grant: options.with(Some(access)), addresses, valid_for, mutual })
            .await?;
        output::progress(&explain(&invitation));
        output.result(&invitation, |invitation| invitation.invite.expose().to_owned())
    }
}

fn explain(
    Invitation { expires_at, addresses, mutual, grant, caveats, .. }: &Invitation,
) -> String {
    let points = allowances(grant).into_iter().chain(caveats.iter().cloned());
    let back = if *mutual { ", with --grant ACCESS to let this machine in there too" } else { "" };
    format!(
        "Whoever redeems this invite gets {} access to this machine, at {}:\n{}It works once and expires {}. On the other machine, pass it to `envlink link`{back}.",
        grant.access,
        words::list(addresses.iter().map(|address| brief(address)), "or"),
        points.map(|point| format!("  - {point}\n")).collect::<String>(),
        when(*expires_at),
    )
}

/// What a grant allows, in plain words.
pub(super) fn allowances(grant: &Grant) -> Vec<String> {
    let may = match grant.access {
        Access::ReadOnly => "They can look, and start or change nothing.",
        Access::ApprovalRequired => {
            "Their tasks read files in their folder. Edits and commands wait for approval."
        }
        Access::AutoAcceptEdits => {
            "Their tasks read and edit files in their folder. Commands wait for approval."
        }
        Access::Auto => {
            "Their tasks edit files, and run the commands that the agent's own reviewer passes, as your user."
        }
        Access::FullAccess => {
            "Their tasks run any command without asking, and can do whatever your user can."
        }
    };
    let projects = grant
        .projects
        .as_ref()
        .map_or("all, present and future".into(), |names| words::list(names, "and"));
    let providers =
        grant.providers.as_ref().map_or("all".into(), |names| words::list(names, "and"));
    let starts = grant.access != Access::ReadOnly;
    let approvals = match grant.approvals {
        Answerer::Here => "Only you answer their approvals, on this machine.",
        Answerer::Caller => {
            "They answer their own approvals, so that person can approve anything, any command included."
        }
    };
    [
        Some(may.to_owned()),
        Some(format!("Projects: {projects}.")),
        starts.then(|| format!("Providers: {providers}. Agents run on this machine's accounts, so you pay for them.")),
        (starts && grant.access != Access::FullAccess).then(|| approvals.to_owned()),
        (grant.see == Sight::All).then(|| "They can read every thread in those projects, yours too.".to_owned()),
        grant.onward.then(|| "Their threads can use this machine's links to others.".to_owned()),
        grant.worktree_only.then(|| "They stay out of your checkouts.".to_owned()),
        grant.new_repos.then(|| "They can bring any repository, and work on it in a worktree.".to_owned()),
        grant.expires_at.map(|expiry| format!("If it were redeemed now, the access would end {}.", when(expiry))),
    ]
    .into_iter()
    .flatten()
    .collect()
}
