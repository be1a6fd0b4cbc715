//! `audit`.

use envlink_api::{AuditLog, ListAudit};
use envlink_client::Client;
use envlink_policy::Result;

use super::pages::Pages;
use crate::output::{Exit, Output};
use crate::table::table;

#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  envlink audit --limit 200")]
pub(crate) struct Audit {
    #[command(flatten)]
    pages: Pages,
}

impl Audit {
    pub(crate) async fn run(self, client: &Client, output: Output) -> Result<Exit> {
        let fetch = async |page| {
            client.call(ListAudit { page }).await.map(|log| (log.entries, log.next_cursor))
        };
        let (mut entries, next_cursor) = self.pages.read(output, fetch).await?;
        entries.reverse();
        output.result(&AuditLog { entries, next_cursor }, |log| {
            let rows = log.entries.iter().map(|entry| {
                [
                    format!("{:.0}", entry.at),
                    entry.action.clone(),
                    entry.actor.clone(),
                    entry.message.clone(),
                ]
            });
            table(["TIME", "ACTION", "WHO", "WHAT"], rows, "Nothing has happened yet.")
        })
    }
}
