//! `invite`.

use std::time::Duration;

use envlink_api::{CloseWorkerInvites, CreateInvite, Invitation, WorkerOptions, brief_address};
use envlink_client::Client;
use envlink_policy::{Access, Grant, Result, Tag, duration, words};

use crate::commands::grant_options::GrantOptions;
use crate::output::{self, Exit, Output};
use crate::table::when;

#[derive(Debug, clap::Args)]
#[command(
    after_help = "Example, from the machine that is to delegate:\n  ssh box envlink invite --access auto-accept-edits --project app | envlink link -\n\nFor a cluster's jobs to join this machine:\n  envlink invite --workers 20 --tag gpu > ~/gpu.invite"
)]
pub(crate) struct Invite {
    /// The access to grant: read-only, approval-required, auto-accept-edits, auto or full-access [default with --sandbox: full-access]
    #[arg(long)]
    access: Option<Access>,
    /// An address at which it can reach this machine; repeat for more [default: this machine's addresses, as they change]
    #[arg(long = "address", value_name = "HOST:PORT")]
    addresses: Vec<String>,
    /// How long the invite can be redeemed, up to 7d [default: 15m, and for workers 1d]
    #[arg(long, value_name = "DURATION", value_parser = duration::parse)]
    valid_for: Option<Duration>,
    /// Also accept access to the other machine, if its owner grants it with `envlink link --grant`
    #[arg(long)]
    mutual: bool,
    /// Let this many throwaway nodes join with `envlink serve --join`. They give you access, and get none
    #[arg(long, value_name = "N", requires = "tag", group = "for_workers", conflicts_with_all = ["access", "mutual"])]
    workers: Option<u32>,
    /// The workers' tag. They get only the tasks that ask for it with --tag
    #[arg(long, value_name = "TAG", requires = "for_workers")]
    tag: Option<Tag>,
    /// How long a worker may be unreachable before its tasks are marked as interrupted [default: 5m]
    #[arg(long, value_name = "DURATION", value_parser = duration::parse, requires = "workers")]
    lost_after: Option<Duration>,
    /// Close the tag's open invites, so that no more workers can join
    #[arg(long, requires = "tag", group = "for_workers", conflicts_with = "access")]
    close: bool,
    #[command(flatten)]
    options: GrantOptions,
}

impl Invite {
    pub(crate) async fn run(self, client: &Client, output: Output) -> Result<Exit> {
        let Self { access, addresses, valid_for, mutual, workers, tag, lost_after, close, options } =
            self;
        if let Some(tag) = tag.clone().filter(|_| close) {
            let closed = client.call(CloseWorkerInvites { tag: tag.clone() }).await?;
            return output.result(&closed, |all| match all.closed.is_empty() {
                true => format!("No invite for the tag {tag} was open."),
                false => format!(
                    "No more workers can join with the tag {tag}. Those that have joined stay."
                ),
            });
        }
        let workers = workers.zip(tag).map(|(count, tag)| WorkerOptions { count, tag, lost_after });
        let request = CreateInvite {
            grant: options.with(access),
            addresses,
            valid_for,
            mutual,
            workers: workers.clone(),
        };
        let invitation = client.call(request).await?;
        invitation.grant.iter().for_each(|grant| output::progress(&explain(&invitation, grant)));
        if let Some(workers) = &workers {
            output::progress(&explain_workers(&invitation, workers));
            // It works many times, and is often kept on a cluster's shared disk.
            envlink_platform::private::restrict_stdout();
        }
        output.result(&invitation, |invitation| invitation.invite.expose().to_owned())
    }
}

fn explain_workers(
    Invitation { expires_at, addresses, caveats, .. }: &Invitation,
    WorkerOptions { count, tag, .. }: &WorkerOptions,
) -> String {
    format!(
        "Up to {count} workers can join this machine with this invite, at {}:\n  - They get no access here.\n  \
         - They get the tasks started with --tag {tag}, including your code, so keep the invite secret.\n{}\
         It expires {}. Save it in a file, and on each worker run `envlink serve --join FILE --grant ACCESS`.",
        words::list(addresses.iter().map(|address| brief_address(address)), "or"),
        String::from_iter(caveats.iter().map(|point| format!("  - {point}\n"))),
        when(*expires_at),
    )
}

fn explain(
    Invitation { expires_at, addresses, mutual, caveats, .. }: &Invitation,
    grant: &Grant,
) -> String {
    let end = |expiry| format!("If it were redeemed now, the access would end {}.", when(expiry));
    let points = grant.allowances().into_iter().chain(grant.expires_at.map(end));
    let is_everything = grant.access == Access::FullAccess && grant.sandbox.is_none();
    let hint = is_everything.then(|| {
        "Add --sandbox to keep their work away from your files, keys and network.".to_owned()
    });
    let points = points.chain(caveats.iter().cloned()).chain(hint);
    let back =
        if *mutual { ", with --grant ACCESS to also give this machine access there" } else { "" };
    format!(
        "Whoever redeems this invite gets {} access to this machine, at {}:\n{}It works once and expires {}. On the other machine, pass it to `envlink link`{back}.",
        grant.access,
        words::list(addresses.iter().map(|address| brief_address(address)), "or"),
        points.map(|point| format!("  - {point}\n")).collect::<String>(),
        when(*expires_at),
    )
}
