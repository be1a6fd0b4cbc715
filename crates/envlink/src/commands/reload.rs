//! `reload`.

use envlink_api::{Reload, Reloaded};
use envlink_client::Client;
use envlink_policy::{Result, words};

use crate::output::{self, Exit, Output};

pub(crate) async fn run(client: &Client, output: Output) -> Result<Exit> {
    let reloaded = client.call(Reload {}).await?;
    if !reloaded.needs_restart.is_empty() {
        let keys = words::list(&reloaded.needs_restart, "and");
        output::attention(
            "warning",
            &format!("the changes to {keys} take effect when the node restarts"),
        );
    }
    output.result(&reloaded, |Reloaded { changed, needs_restart }| {
        match (changed.is_empty(), needs_restart.is_empty()) {
            (true, true) => "The config has not changed.".to_owned(),
            (true, false) => String::new(),
            (false, _) => {
                format!("The node now uses the changes to {}.", words::list(changed, "and"))
            }
        }
    })
}
