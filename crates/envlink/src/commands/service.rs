//! `service`: leaving the node to the system's service manager.

mod drain;
mod supervise;

use std::io;
use std::net::{SocketAddr, TcpListener};
use std::time::Duration;

use envlink_api::{Environment, GetCapabilities, GetEnvironment, GetStatus, Verdict};
use envlink_client::Client;
use envlink_node::Config;
use envlink_platform::service::{self, EndsAtLogout, Lifetime, Manager};
use envlink_platform::{Home, private};
use envlink_policy::text::one_line;
use envlink_policy::{Code, Error, Result, words};
use serde_json::json;

use crate::output::{self, Exit, Output};

/// Longer than a node takes to shut down, or to resume its stored work.
const TIMEOUT: Duration = Duration::from_secs(20);
const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// Suffixes of the variables that agents need and that a service does not inherit.
const AGENT_VARIABLES: &[&str] = &["_API_KEY", "_AUTH_TOKEN", "_OAUTH_TOKEN", "HTTPS_PROXY"];

#[derive(Debug, clap::Subcommand)]
#[command(after_help = "Example:\n  envlink service install")]
pub(crate) enum Service {
    /// Start the node now, and again after every crash and reboot
    #[command(
        after_help = "Example:\n  envlink service install\n\nThe node gets this shell's PATH. Run this again when that has changed."
    )]
    Install {
        /// Run it only while you are logged in, which on macOS lets agents use the keychain
        #[arg(long)]
        while_logged_in: bool,
        /// Print the service's definition, and change nothing
        #[arg(long)]
        dry_run: bool,
        /// If it is already running, interrupt running work instead of waiting for it
        #[arg(long)]
        now: bool,
    },
    /// Wait for running work to end, then restart the node, such as after an upgrade
    #[command(
        after_help = "Example:\n  envlink service restart\n\nMeanwhile new work waits in the queue. Ctrl-C cancels the restart. For most config changes, `envlink reload` is enough."
    )]
    Restart {
        /// Interrupt running work instead of waiting for it
        #[arg(long)]
        now: bool,
    },
    /// Stop and remove the service. The node's key, links and records are kept
    #[command(after_help = "Example:\n  envlink service uninstall")]
    Uninstall,
    /// Run `serve` as a service manager would, for Windows' Task Scheduler
    #[command(hide = true, after_help = "Example:\n  envlink service supervise --path 'C:\\bin'")]
    Supervise {
        /// The node's PATH
        #[arg(long)]
        path: String,
    },
}

/// A home, and the manager that does or may run its node.
struct Installation {
    manager: Box<dyn Manager>,
    home: Home,
    client: Client,
}

impl Service {
    pub(crate) async fn run(self, home: Home, client: Client, output: Output) -> Result<Exit> {
        let installation = || Installation::of(&home, client);
        match self {
            Self::Install { while_logged_in, dry_run, now } => {
                let lifetime =
                    if while_logged_in { Lifetime::WhileLoggedIn } else { Lifetime::BeyondLogout };
                installation()?.install(lifetime, dry_run, now, output).await
            }
            Self::Restart { now } => installation()?.restart(now, output).await,
            Self::Uninstall => installation()?.uninstall(output).await,
            Self::Supervise { path } => supervise::run(&home, &path).map_err(failed),
        }
    }
}

/// How to get a node running in `home`.
pub(super) fn how_to_start(home: &Home) -> String {
    match service::manager().filter(|manager| manager.serves(home).is_ok_and(|it| it == Some(true)))
    {
        Some(manager) => {
            format!(
                "run `envlink service restart`; `{}` shows why it stopped",
                manager.log_command(home)
            )
        }
        None => "start it with `envlink service install`, or `envlink serve`".to_owned(),
    }
}

impl Installation {
    fn of(home: &Home, client: Client) -> Result<Self> {
        let manager = service::manager().ok_or_else(|| {
            Error::invalid("this machine has no systemd, launchd or Task Scheduler on the PATH")
                .help("run `envlink serve` under this machine's own process manager")
        })?;
        Ok(Self { manager, home: home.clone(), client })
    }

    async fn install(
        &self,
        lifetime: Lifetime,
        dry_run: bool,
        now: bool,
        output: Output,
    ) -> Result<Exit> {
        let (manager, file) = (self.manager.name(), self.manager.file());
        let service = service::Service::for_home(&self.home, lifetime).map_err(failed)?;
        if dry_run {
            let definition = self.manager.definition(&service);
            let shown = json!({ "manager": manager, "file": file, "definition": definition });
            return output.result(&shown, |_| definition.clone());
        }

        let was_installed = self.is_installed()?;
        self.check_and_stop(was_installed, now).await?;
        let launch = async {
            self.check_can_start().await?;
            if !self.home.path().exists() {
                // The log of its first start goes there.
                private::folder(self.home.path()).map_err(failed)?;
            }
            let ends_at_logout = self.manager.register(&service).map_err(|cause| {
                if !was_installed {
                    // The manager did not take it, and it must not pass for installed.
                    let _ = std::fs::remove_file(file);
                }
                manager_failed(cause)
            })?;
            self.manager.start().map(|()| ends_at_logout).map_err(manager_failed)
        };
        let ends_at_logout = launch.await.map_err(|error| match was_installed {
            true => left_stopped(error, "install"),
            false => error,
        })?;
        let node = self.started().await?;

        self.warn(lifetime, ends_at_logout.as_ref());
        let log = self.manager.log_command(&self.home);
        let installed = json!({
            "environmentId": node.environment_id, "label": node.label, "manager": manager,
            "file": file, "outlivesLogout": ends_at_logout.is_none(), "logCommand": log,
        });
        output.result(&installed, |_| {
            let lifetime = ends_at_logout.map_or("also after you log out", |_| "until you log out");
            format!(
                "\"{}\" is running, and {manager} keeps it running, {lifetime}. Its log: {log}\n\
                 Next: `envlink doctor` checks this machine, `envlink invite` gives another access, \
                 and `envlink link` accepts another's invite.",
                node.label
            )
        })
    }

    async fn restart(&self, now: bool, output: Output) -> Result<Exit> {
        if !self.is_installed()? {
            return Err(
                Error::invalid("no service is installed").help("run `envlink service install`")
            );
        }
        self.check_and_stop(true, now).await?;
        let launched = self
            .check_can_start()
            .await
            .and_then(|()| self.manager.start().map_err(manager_failed));
        launched.map_err(|error| left_stopped(error, "restart"))?;
        let node = self.started().await?;
        output.result(&node, |node| {
            format!("\"{}\" is running envlink {}.", node.label, node.version)
        })
    }

    async fn uninstall(&self, output: Output) -> Result<Exit> {
        let removed = self.is_installed()?;
        if removed {
            self.check_not_a_task().await?;
            self.manager.stop().map_err(manager_failed)?;
            self.manager.unregister().map_err(manager_failed)?;
        }
        output.result(&json!({ "removed": removed, "home": self.home.path() }), |_| match removed {
            true => format!(
                "The service is removed. The node's key, links and records stay in {}.",
                self.home.path().display()
            ),
            false => "No service is installed.".to_owned(),
        })
    }

    /// Refuses a service that is another home's, or was written by hand.
    fn is_installed(&self) -> Result<bool> {
        match self.manager.serves(&self.home).map_err(failed)? {
            Some(false) => Err(Error::invalid(format!(
                "{} was not installed for the node in {}",
                self.manager.file().display(),
                self.home.path().display()
            ))
            .help("pass the --home that is in that file; if you wrote the file, stop the service and remove it yourself")),
            ours => Ok(ours.is_some()),
        }
    }

    /// Stops the service, unless a check shows that its node would not start again.
    async fn check_and_stop(&self, is_installed: bool, now: bool) -> Result<()> {
        let config = Config::load(&self.home)?;
        if is_installed {
            let owns_port = self.may_be_own_port(config.listen.0).await;
            self.check_home(owns_port)?;
            self.check_not_a_task().await?;
            let _drained = if now { None } else { drain::until_idle(&self.client).await? };
            // That may have taken hours.
            self.check_home(owns_port)?;
            self.manager.stop().map_err(manager_failed)?;
            self.until(|node| node.is_none().then_some(())).await;
        }
        Ok(())
    }

    /// Whether the only thing that may occupy `address` is the node that is about to be stopped.
    async fn may_be_own_port(&self, address: SocketAddr) -> bool {
        if TcpListener::bind((address.ip(), 0)).is_err() {
            return false;
        }
        // If the node does not answer, assume so. The port is checked again after the stop.
        let Ok(status) = self.client.call(GetStatus {}).await else { return true };
        let port = format!(":{}", address.port());
        status.addresses.iter().any(|own| own.ends_with(&port))
    }

    /// Refuses a home that has a node, or in which one would not start.
    async fn check_can_start(&self) -> Result<()> {
        if self.node().await.is_some() {
            let message = format!("a node is already running in {}", self.home.path().display());
            return Err(Error::invalid(message).help("stop the `envlink serve` that runs it"));
        }
        self.check_home(false)
    }

    fn check_home(&self, owns_port: bool) -> Result<()> {
        let findings = envlink_node::examine_stopped(&self.home).findings.into_iter();
        // Not fatal: a node starts without its agents, and fixes the permissions of its own files.
        let mut fatal = findings.filter(|finding| {
            finding.verdict == Verdict::Problem
                && finding.check != "provider"
                && finding.code.as_deref() != Some("key_exposed")
                && !(owns_port && finding.check == "listen")
        });
        fatal.next().map_or(Ok(()), |finding| {
            Err(Error { help: finding.help, ..Error::invalid(finding.message) })
        })
    }

    async fn check_not_a_task(&self) -> Result<()> {
        let is_thread =
            match self.client.call(GetCapabilities { environment: None, models_of: None }).await {
                Ok(caller) => caller.parent_thread_id.is_some(),
                // The node gives this error to a thread that has lost its access, and to a process that may
                // be a thread's.
                Err(error) => error.code == Code::CapabilityDenied,
            };
        if is_thread {
            let message =
                "a task cannot stop its own node: it would end too, and leave the node down";
            return Err(Error::denied(message).help("run this in a terminal, or over ssh"));
        }
        Ok(())
    }

    async fn started(&self) -> Result<Environment> {
        self.until(|node| node).await.ok_or_else(|| {
            Error::new(
                Code::NodeUnreachable,
                "the service was started, and its node does not answer",
            )
            .help(format!("`{}` shows why", self.manager.log_command(&self.home)))
        })
    }

    async fn node(&self) -> Option<Environment> {
        self.client.call(GetEnvironment { environment: None }).await.ok()
    }

    async fn until<T>(&self, wanted: impl Fn(Option<Environment>) -> Option<T>) -> Option<T> {
        let looking = async {
            loop {
                match wanted(self.node().await) {
                    Some(found) => return found,
                    None => tokio::time::sleep(POLL_INTERVAL).await,
                }
            }
        };
        tokio::time::timeout(TIMEOUT, looking).await.ok()
    }

    fn warn(&self, lifetime: Lifetime, ends_at_logout: Option<&EndsAtLogout>) {
        let is_meant_to_stay = lifetime == Lifetime::BeyondLogout;
        if let Some(EndsAtLogout(fix)) = ends_at_logout.filter(|_| is_meant_to_stay) {
            output::attention("warning", &format!("the node will end when you log out; {fix}"));
        }
        if is_meant_to_stay && self.manager.name() == "launchd" {
            let note = "an agent whose login is in the keychain, as Claude Code's is, may not reach \
                        it from a background service; if so, install again with --while-logged-in";
            output::attention("note", note);
        }
        let names = std::env::vars_os().filter_map(|(name, _)| name.into_string().ok());
        let names: Vec<_> = names
            .filter(|name| AGENT_VARIABLES.iter().any(|end| name.to_uppercase().ends_with(end)))
            .collect();
        if !names.is_empty() {
            let note = format!(
                "the service does not get {} from this shell; what an agent needs goes in `env` \
                 under its [providers.NAME] in {}",
                words::list(names, "or"),
                self.home.config().display()
            );
            output::attention("note", &note);
        }
    }
}

fn failed(cause: io::Error) -> Error {
    Error::invalid(one_line(&cause.to_string(), 500))
}

fn manager_failed(cause: io::Error) -> Error {
    failed(cause).help(
        "run this in your own login session, not through su or sudo; \
         without a service manager, use `envlink serve`",
    )
}

/// A failure that came after the stop, so that nothing runs the node until `action` succeeds.
fn left_stopped(error: Error, action: &str) -> Error {
    let message = format!("{}; the service is now stopped", error.message);
    let first = error.help.as_deref().unwrap_or("fix that");
    let help = format!("{first}; then run `envlink service {action}` again");
    Error { message, ..error }.help(help)
}
