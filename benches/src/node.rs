//! envlink's nodes, and the calls that are timed on them.

use std::fs::{self, File};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use envlink_api::{Caller, Delegate, Task};
use envlink_client::Client;
use envlink_lifecycle::{Status, TaskSpec};
use envlink_platform::Home;
use serde_json::Value;

use crate::line::Line;
use crate::process::{Server, output};
use crate::{AT_ONCE, Bench, Result};

pub(crate) struct Node {
    pub(crate) client: Client,
    envlink: PathBuf,
    home: PathBuf,
    address: SocketAddr,
    pub(crate) server: Option<Server>,
}

/// "laptop", and the "box" that it is linked to with full access. `name` keeps pairs apart.
pub(crate) fn linked(bench: &Bench, name: &str) -> Result<(Node, Node)> {
    linked_over(bench, name, None)
}

pub(crate) fn linked_over(bench: &Bench, name: &str, line: Option<&Line>) -> Result<(Node, Node)> {
    let (laptop, target) = (Node::new(bench, name, "laptop")?, Node::new(bench, name, "box")?);
    let project = bench.folder.path().join(name).join("app");
    fs::create_dir(&project)?;
    output(target.command().args(["project", "add"]).arg(project))?;
    let address = line.map(|line| line.to(target.address)).transpose()?;
    let address = address.map(|address| format!("--address={address}"));
    let invite =
        output(target.command().args(["invite", "--access", "full-access"]).args(address))?;
    output(laptop.command().args(["link", &invite]))?;
    Ok((laptop, target))
}

impl Node {
    pub(crate) fn new(bench: &Bench, pair: &str, label: &str) -> Result<Self> {
        let home = bench.folder.path().join(pair).join(label);
        fs::create_dir_all(&home)?;
        fs::write(
            home.join("config.toml"),
            format!("label = '{label}'\nlisten = '127.0.0.1:0'\nmax_running = {AT_ONCE}"),
        )?;
        let client = Client::new(Home::at(&home)?, Caller::default());
        let (envlink, address) = (bench.envlink.clone(), ([127, 0, 0, 1], 0).into());
        let mut node = Self { client, envlink, home, address, server: None };
        node.serve()?;
        Ok(node)
    }

    /// Returns once the node takes calls. It logs what it usually does, to a file.
    pub(crate) fn serve(&mut self) -> Result {
        let log = File::create(self.home.join("node.log"))?;
        let mut server = Server::start(self.command().args(["serve", "--json"]).stderr(log))?;
        let started: Value = serde_json::from_str(&server.first_line()?).unwrap_or_default();
        let failed = || format!("the node in {} did not start", self.home.display());
        self.address = started["listen"].as_str().ok_or_else(failed)?.parse()?;
        // A client that has not yet noticed the end of its connection would fail one call.
        (self.server, self.client) = (Some(server), self.new_client()?);
        Ok(())
    }

    pub(crate) fn restart_with(&mut self, more_config: &str) -> Result {
        self.server = None;
        let (file, address) = (self.home.join("config.toml"), self.address.to_string());
        fs::write(
            &file,
            fs::read_to_string(&file)?.replace("127.0.0.1:0", &address) + "\n" + more_config,
        )?;
        self.serve()
    }

    /// A client with a connection of its own.
    pub(crate) fn new_client(&self) -> Result<Client> {
        Ok(Client::new(Home::at(&self.home)?, Caller::default()))
    }

    pub(crate) fn memory(&self, field: &str) -> Result<f64> {
        self.server.as_ref().ok_or("the node is down")?.memory(field)
    }

    /// `envlink` for this node, outside any repository and with no agent to be found.
    pub(crate) fn command(&self) -> Command {
        let mut command = Command::new(&self.envlink);
        command.env_clear().env("PATH", "/usr/bin:/bin").env("HOME", &self.home);
        command.env("ENVLINK_HOME", &self.home).current_dir(&self.home);
        command
    }
}

pub(crate) fn request(provider: &str, message: &str) -> Delegate {
    let (project, provider) = (Some("app".into()), Some(provider.into()));
    let spec = TaskSpec { message: message.into(), project, provider, ..TaskSpec::default() };
    Delegate { environment: Some("box".into()), brief: spec, ..Delegate::default() }
}

/// From the call to the result, stored and returned, as `delegate_task` does it with `mode: "wait"`.
pub(crate) async fn round_trip(
    client: &Client,
    message: &str,
    result_bytes: usize,
) -> Result<Task> {
    completes(client, request("nothing", message), result_bytes).await
}

pub(crate) async fn completes(
    client: &Client,
    request: Delegate,
    result_bytes: usize,
) -> Result<Task> {
    let task = client.call(Delegate { wait: Some(Duration::from_secs(30)), ..request }).await?;
    let has_result = task.summary.as_ref().map_or(0, String::len) == result_bytes;
    if task.status == Status::Completed && has_result {
        Ok(task)
    } else {
        Err(format!("{task:?}").into())
    }
}
