//! `notify`.

use envlink_api::{NotificationResult, TestNotifications};
use envlink_client::Client;
use envlink_policy::Result;

use crate::output::{Exit, Output};
use crate::table::table;

#[derive(Debug, clap::Subcommand)]
#[command(after_help = "Example:\n  envlink notify test")]
pub(crate) enum Notify {
    /// Send a notification on each channel under [notify] in the config
    #[command(after_help = "Example:\n  envlink notify test")]
    Test,
}

impl Notify {
    pub(crate) async fn run(self, client: &Client, output: Output) -> Result<Exit> {
        let results = client.call(TestNotifications {}).await?;
        let row = |NotificationResult { channel, error }: &NotificationResult| {
            [
                channel.to_string(),
                error.as_ref().map_or("sent".into(), |error| format!("failed: {}", error.message)),
            ]
        };
        output.result(&results, |results| {
            table(["CHANNEL", "RESULT"], results.channels.iter().map(row), "")
        })?;
        Ok(if results.channels.iter().all(|own| own.error.is_none()) {
            Exit::Done
        } else {
            Exit::NotCompleted
        })
    }
}
