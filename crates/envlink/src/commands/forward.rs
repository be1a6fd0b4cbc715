//! `forward`.

use std::net::{Ipv4Addr, TcpListener};
use std::str::FromStr;

use envlink_api::{ForwardPort, Forwarding};
use envlink_client::Client;
use envlink_policy::text::quoted;
use envlink_policy::{Error, Result};
use futures::StreamExt;

use crate::output::{self, Exit, Output};

#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  envlink forward 3f9a 3000
  envlink forward 3f9a 8080:80

Forwarding lasts until the task ends or you press Ctrl-C, which leaves the task running.")]
pub(crate) struct Forward {
    /// The task's id
    id: String,
    /// The task's port, optionally after a different local port; local port 0 picks a free one
    #[arg(value_name = "[LOCAL:]PORT")]
    ports: Ports,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Ports {
    local: u16,
    port: u16,
}

impl Forward {
    pub(crate) async fn run(self, client: &Client, output: Output) -> Result<Exit> {
        let text = |own: &Forwarding| self.ports.describe(own);
        self.ports.forward(client, self.id, |own| output.result(own, text).map(drop)).await?;
        Ok(Exit::Done)
    }
}

impl Ports {
    pub(super) fn describe(self, Forwarding { address, .. }: &Forwarding) -> String {
        format!("{address} forwards to the task's port {}.", self.port)
    }

    /// So that a command is not started only to be stopped. A local one has its own port.
    pub(super) fn check_free(self, is_local: bool) -> Result<()> {
        if is_local && self.local == self.port {
            return Ok(());
        }
        let bound = TcpListener::bind((Ipv4Addr::LOCALHOST, self.local));
        bound.map(drop).map_err(|cause| Error::unusable_port(self.local, self.port, cause.kind()))
    }

    /// Returns when the task has ended.
    pub(super) async fn forward(
        self,
        client: &Client,
        task: String,
        on_listening: impl FnOnce(&Forwarding) -> Result<()>,
    ) -> Result<()> {
        let mut news =
            client.stream(ForwardPort { task, port: self.port, local_port: self.local }).await?;
        news.next().await.transpose()?.as_ref().map(on_listening).transpose()?;
        while let Some(Forwarding { note, .. }) = news.next().await.transpose()? {
            note.iter().for_each(|note| output::attention("note", note));
        }
        Ok(())
    }
}

impl FromStr for Ports {
    type Err = Error;

    fn from_str(typed: &str) -> Result<Self> {
        let (local, port) = typed.split_once(':').unwrap_or((typed, typed));
        let ports = local.parse().ok().zip(port.parse().ok().filter(|port| *port != 0));
        let (local, port) = ports.ok_or_else(|| {
            Error::invalid(format!("{} is not a port", quoted(typed)))
                .help("write it as 3000, or 8080:3000")
        })?;
        Ok(Self { local, port })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_text_is_a_pair_of_ports_or_is_refused_in_one_line() {
        envlink_fuzz::holds(r"[0-9]{1,5}(:[0-9]{0,5}){0,2}|.{0,12}", |typed| {
            let Some(Ports { local, port }) = envlink_fuzz::accepted(typed.parse()) else {
                return false;
            };
            let numbers = Vec::from_iter(typed.split(':').map(|own| own.parse::<u16>().unwrap()));
            assert!(
                port != 0 && (numbers == [local, port] || (numbers == [port] && local == port))
            );
            true
        });
    }
}
