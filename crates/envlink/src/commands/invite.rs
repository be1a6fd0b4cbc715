//! `invite`.

use std::time::Duration;

use envlink_api::{CreateInvite, Invitation, brief_address};
use envlink_client::Client;
use envlink_policy::{Access, Result, duration, words};

use crate::args::grant::GrantOptions;
use crate::output::{self, Exit, Output};
use crate::table::when;

#[derive(Debug, clap::Args)]
#[command(
    after_help = "Example, from the machine that is to delegate:\n  ssh box envlink invite --access auto-accept-edits --project app | envlink link -"
)]
pub(crate) struct Invite {
    /// The most that it may do: read-only, approval-required, auto-accept-edits, auto or full-access [default with --sandbox: full-access]
    #[arg(long, required_unless_present = "sandbox")]
    access: Option<Access>,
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
            .call(CreateInvite { grant: options.with(access), addresses, valid_for, mutual })
            .await?;
        output::progress(&explain(&invitation));
        output.result(&invitation, |invitation| invitation.invite.expose().to_owned())
    }
}

fn explain(
    Invitation { expires_at, addresses, mutual, grant, caveats, .. }: &Invitation,
) -> String {
    let end = |expiry| format!("If it were redeemed now, the access would end {}.", when(expiry));
    let points = grant.allowances().into_iter().chain(grant.expires_at.map(end));
    let is_everything = grant.access == Access::FullAccess && grant.sandbox.is_none();
    let hint = is_everything.then(|| {
        "With --sandbox, they would reach none of your files, keys or network.".to_owned()
    });
    let points = points.chain(caveats.iter().cloned()).chain(hint);
    let back = if *mutual { ", with --grant ACCESS to let this machine in there too" } else { "" };
    format!(
        "Whoever redeems this invite gets {} access to this machine, at {}:\n{}It works once and expires {}. On the other machine, pass it to `envlink link`{back}.",
        grant.access,
        words::list(addresses.iter().map(|address| brief_address(address)), "or"),
        points.map(|point| format!("  - {point}\n")).collect::<String>(),
        when(*expires_at),
    )
}
