//! `console`.

use std::io::Write;
use std::time::Duration;

use envlink_api::Caller;
use envlink_client::Client;
use envlink_console::{Clients, Console as Server};
use envlink_platform::{Home, browser, signal};
use envlink_policy::{Result, Secret};
use serde_json::json;
use tempfile::TempPath;

use crate::output::{self, Exit, Output};

const BROWSER_START: Duration = Duration::from_mins(1);

#[derive(Debug, clap::Args)]
#[command(
    after_help = "Example:\n  envlink console\n\nIts link works once, and the session lasts until this command ends. Set BROWSER to choose the browser."
)]
pub(crate) struct Console {
    /// Print the link, and do not open a browser
    #[arg(long)]
    no_open: bool,
}

impl Console {
    pub(crate) async fn run(self, home: Home, caller: Caller, output: Output) -> Result<Exit> {
        let clients = Clients {
            plain: Client::new(home.clone(), Caller { folder: None, ..caller.clone() }),
            folder: caller.folder.clone(),
            in_folder: Client::new(home.clone(), caller),
        };
        let (server, secret_link) = Server::for_owner(clients).await?;
        let asked_to_end = signal::termination().map_err(output::cannot_listen)?;

        let link = secret_link.expose();
        output.result(&json!({ "url": link }), |_| link.to_owned())?;
        output::progress("This link works once. Leave this running; Ctrl-C ends the session.");
        match (!self.no_open).then(|| open(&home, &secret_link)) {
            Some(Ok(file)) => remove_later(file),
            Some(Err(cause)) => output::attention(
                "note",
                &format!("no browser was opened ({cause}), so open the link yourself"),
            ),
            None => {}
        }
        tokio::select! {
            served = server.serve() => served?,
            () = asked_to_end => {}
        }
        Ok(Exit::Done)
    }
}

/// The file for the browser is in the state folder, which agents may not read.
fn open(home: &Home, link: &Secret) -> std::io::Result<TempPath> {
    let mut file =
        tempfile::Builder::new().prefix("console-").suffix(".html").tempfile_in(home.state())?;
    file.write_all(envlink_console::redirect_page(link).as_bytes())?;
    let path = file.into_temp_path();
    browser::open(&path)?;
    Ok(path)
}

/// Removes the file once any browser has had time to start, or when the command ends before that.
fn remove_later(file: TempPath) {
    tokio::spawn(async move {
        tokio::time::sleep(BROWSER_START).await;
        drop(file);
    });
}
