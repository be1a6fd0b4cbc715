//! `ping`.

use envlink_api::{Probe, brief_address};
use envlink_client::Client;
use envlink_policy::Result;

use crate::output::{self, Exit, Output};
use crate::table::{or_dash, table};

#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  envlink ping box\n\nIt succeeds if any address answers.")]
pub(crate) struct Ping {
    /// The machine's label or id
    peer: String,
}

impl Ping {
    pub(crate) async fn run(self, client: &Client, output: Output) -> Result<Exit> {
        let pinged = client.call(envlink_api::Ping { peer: self.peer }).await?;
        output.result(&pinged, |pinged| {
            table(["ADDRESS", "ROUTE", "RESULT"], pinged.probes.iter().map(row), "")
        })?;
        let Some(error) = &pinged.error else { return Ok(Exit::Done) };
        if !output.is_json() {
            output::complain(error);
        }
        Ok(error.code.class().into())
    }
}

fn row(probe: &Probe) -> [String; 3] {
    let address = brief_address(&probe.address);
    let route = probe.route.as_ref().map(|route| match route.via == address {
        true => route.kind.to_string(),
        false => format!("{} via {}", route.kind, route.via),
    });
    let time = probe.round_trip_ms.map(|time| format!("{time:.1} ms"));
    let in_use = if probe.in_use { " (in use)" } else { "" };
    [address.to_owned(), or_dash(route), or_dash(time.or(probe.failure.clone())) + in_use]
}
