//! One provider: what it offers, and whether it can start.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Instant;

use envlink_platform::Home;
use envlink_policy::text::quoted;
use envlink_policy::{Code, Error, Modes, Offer, ProviderId, Result, RuntimeMode, ThreadId, words};
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use crate::discovery::SearchPath;
use crate::driver::{Driver, LaunchMode};
use crate::folder::Folder;
use crate::vendor::{ModelService, Vendor};
use crate::{AgentInfo, Choices, Settings, trust};

/// The modes in which the node's key must not be readable unasked.
const NARROW: [RuntimeMode; 2] = [RuntimeMode::ApprovalRequired, RuntimeMode::AutoAcceptEdits];

/// A command is asked about or it is not: the modes between these two would mean nothing.
const SHELL_MODES: &[RuntimeMode] = &[RuntimeMode::ApprovalRequired, RuntimeMode::FullAccess];

/// When a provider's latest probe ended, and how: for the owner, and for links. It is locked while one is
/// under way.
type LatestProbes = Arc<tokio::sync::Mutex<[Option<(Instant, Result<AgentInfo>)>; 2]>>;

/// A configured agent, or the built-in shell.
#[derive(Debug)]
pub struct Provider {
    pub(crate) id: ProviderId,
    pub(crate) settings: Settings,
    /// The shell has none.
    pub(crate) driver: Option<&'static Driver>,
    pub(crate) home: Home,
    /// What its latest session advertised.
    pub(crate) choices: Mutex<Choices>,
    pub(crate) steers: Arc<AtomicBool>,
    /// The threads whose conversation it failed to load at the last try, newest first.
    pub(crate) failed_loads: Mutex<Vec<ThreadId>>,
    pub(crate) latest_probe: LatestProbes,
    /// For the shell: what its first command learnt of the user's login.
    pub(crate) login: OnceCell<Login>,
}

#[derive(Debug)]
pub(crate) struct Login {
    pub(crate) shell: PathBuf,
    pub(crate) path: Vec<PathBuf>,
}

impl Provider {
    pub(crate) fn new(id: ProviderId, settings: Settings, home: &Home) -> Result<Self> {
        let driver = settings.checked_driver(&id).map_err(|invalid| *invalid.error)?;
        let (choices, failed_loads, latest_probe, login) = Default::default();
        Ok(Self {
            steers: Arc::new(driver.is_some_and(|driver| driver.steers).into()),
            id,
            settings,
            driver,
            home: home.clone(),
            choices,
            failed_loads,
            latest_probe,
            login,
        })
    }

    /// Whether a message can reach its turn under way, as its agent last said.
    pub fn steers(&self) -> Arc<AtomicBool> {
        Arc::clone(&self.steers)
    }

    pub fn id(&self) -> &ProviderId {
        &self.id
    }

    /// The kind of agent: providers of one driver differ only in their account.
    pub fn driver(&self) -> &'static str {
        self.driver.map_or("shell", |driver| driver.name)
    }

    /// The modes that can be enforced on it, for a link's thread or for one of the owner's.
    pub fn offer(&self, for_guest: bool) -> Offer {
        let provider = self.id.clone();
        let Some(driver) = self.driver else {
            return Offer { provider, runtime_modes: SHELL_MODES.to_vec(), plan: false };
        };
        let wanted =
            self.settings.modes.as_deref().or(driver.default_modes).unwrap_or(driver.modes);
        let unsupported =
            (driver.unsupported_mode)(&self.settings).map(|unsupported| unsupported.mode);
        let exposed = for_guest && driver.unconfined_reads && !self.settings.unconfined_reads;

        let mut runtime_modes = driver.modes.to_vec();
        runtime_modes.retain(|mode| wanted.contains(mode) && unsupported != Some(*mode));
        runtime_modes.retain(|mode| !(exposed && NARROW.contains(mode)));
        Offer { provider, runtime_modes, plan: true }
    }

    /// The same in a sandbox, where there is no key to read.
    pub fn offer_in_sandbox(&self) -> Offer {
        let mut offer = self.offer(false);
        if self.driver.is_some_and(|driver| driver.has_own_sandbox) {
            offer.runtime_modes.retain(|mode| *mode == RuntimeMode::FullAccess);
            offer.plan = false;
        }
        offer
    }

    /// The services that it can use from a sandbox. Refuses an agent whose login cannot be kept outside one.
    pub fn model_services(&self) -> Result<Vec<ModelService>> {
        let Some(driver) = self.driver else { return Ok(Vec::new()) };
        // An unknown agent gets only the keys that are named for it.
        let may_use = |name: &str| driver.is_known() || self.settings.env.contains_key(name);
        let services = Vec::from_iter(
            driver.vendors.iter().filter_map(|vendor| vendor.service(&self.settings, may_use)),
        );
        if !services.is_empty() || !driver.is_known() {
            return Ok(services);
        }
        let (id, keys) =
            (&self.id, words::list(driver.vendors.iter().flat_map(Vendor::key_variables), "or"));
        let message = format!(
            "the provider \"{id}\" needs an API key or token to run in a sandbox, where its saved login is not available"
        );
        Err(Error::new(Code::ProviderAuth, message)
            .help(format!("that machine's owner can set {keys} in `env` under [providers.{id}]")))
    }

    /// As [`Self::caveats`], for a grant with a sandbox.
    pub fn caveats_in_sandbox(&self) -> Vec<String> {
        let is_narrower = self.driver.is_some_and(|driver| driver.has_own_sandbox);
        let modes = is_narrower
            .then(|| format!("{} offers only full-access in a sandbox, and no plan", self.id));
        self.model_services()
            .err()
            .map(|error| error.to_string())
            .into_iter()
            .chain(modes)
            .collect()
    }

    /// Refuses a provider that is not installed, saying where it was looked for.
    pub fn check_available(&self) -> Result<()> {
        let Some(driver) = self.driver else { return Ok(()) };
        SearchPath::of(&self.settings).locate(&self.id, driver, &self.settings).map(drop)
    }

    /// Whether the agent itself is installed, for a provider that is not available.
    pub fn lacks_only_its_adapter(&self) -> bool {
        let agent = self.driver.and_then(|driver| driver.adapts);
        agent.is_some_and(|agent| SearchPath::of(&self.settings).find(agent).is_some())
    }

    /// Refuses, before a thread is made, a start that is sure to fail.
    pub fn check_start(
        &self,
        folder: &Path,
        modes: Modes,
        trusted: &BTreeSet<String>,
    ) -> Result<()> {
        self.driver.map_or(Ok(()), |driver| self.check_folder(driver, folder, modes, trusted))
    }

    /// None until it has been started.
    pub fn choices(&self) -> Choices {
        self.choices.lock().clone()
    }

    pub fn how_to_log_in(&self) -> &'static str {
        self.driver.map_or("", |driver| driver.login)
    }

    /// The version that envlink was tested with, if `version` differs from that by more than a patch.
    pub fn tested_instead_of(&self, version: &str) -> Option<&'static str> {
        let tested = self.driver?.tested?;
        // Before 0.1, every release may break something.
        let parts = if tested.starts_with("0.0.") { 3 } else { 2 };
        tested.split('.').take(parts).ne(version.split('.').take(parts)).then_some(tested)
    }

    /// Where it differs from the modes' definitions, for the owner to read before granting it.
    pub fn caveats(&self) -> Vec<String> {
        let Some(driver) = self.driver else { return Vec::new() };
        let id = &self.id;
        let mut caveats: Vec<String> =
            driver.caveats.iter().map(|caveat| format!("{id} {caveat}")).collect();
        if let Some(unsupported) = (driver.unsupported_mode)(&self.settings) {
            caveats
                .push(format!("{id} does not offer {}: {}", unsupported.mode, unsupported.reason));
        }
        let mut narrow = self.offer(false).runtime_modes;
        narrow.retain(|mode| NARROW.contains(mode));
        if driver.unconfined_reads && !narrow.is_empty() {
            let risk = format!(
                "{id} can read any file without approval in {}, this node's key included",
                words::list(narrow, "and")
            );
            caveats.push(if self.settings.unconfined_reads {
                risk
            } else {
                format!("{risk}, so links get that only with `unconfined_reads = true` under [providers.{id}]")
            });
        }
        caveats
    }

    /// Refuses a folder whose content would let the agent go beyond `modes`.
    pub(crate) fn check_folder(
        &self,
        driver: &Driver,
        path: &Path,
        modes: Modes,
        trusted: &BTreeSet<String>,
    ) -> Result<()> {
        if LaunchMode::of(modes) == LaunchMode::Unrestricted {
            return Ok(());
        }
        if let Some(file) = Folder::new(path, &self.home).leaking_link(path) {
            let message = format!(
                "{} is a link to a file that the agent may not read without approval",
                file.display()
            );
            return Err(Error::denied(message).help("remove that link"));
        }
        let digests = trust::digests(path, driver.widening_files)?;
        let Some((file, _)) = digests.iter().find(|(_, digest)| !trusted.contains(*digest)) else {
            return Ok(());
        };
        let mode = match modes.runtime {
            RuntimeMode::FullAccess => modes.interaction.as_str(),
            restricted => restricted.as_str(),
        };
        let message = format!(
            "the provider \"{}\" cannot enforce {mode} in a folder that contains {}, which can widen it",
            self.id,
            quoted(file)
        );
        Err(Error::new(Code::RuntimeModeUnsupported, message).help(
            "read the file, then on its machine run `envlink project trust NAME`, after \
             `envlink project add` if the folder is not a project yet",
        ))
    }

    pub(crate) fn no_such_model(&self, model: &str) -> Error {
        let message = format!("the provider \"{}\" has no model {}", self.id, quoted(model));
        let known = self.choices().models;
        // Some agents list hundreds.
        let choices = match words::nearest(known.iter().map(String::as_str), model) {
            _ if known.is_empty() => String::new(),
            _ if known.len() <= 12 => format!(", or use {}", words::list(&known, "or")),
            Some(nearest) => format!(", or use another, such as {nearest}"),
            None => ", or use one that `envlink models` lists".to_owned(),
        };
        Error::new(Code::ModelUnavailable, message).help(format!("leave the model out{choices}"))
    }

    pub(crate) fn no_such_effort(&self, effort: &str, known: &[String]) -> Error {
        let message =
            format!("the provider \"{}\" has no effort {} for that model", self.id, quoted(effort));
        let help = match known {
            [] => "leave the effort out, since it has no levels".to_owned(),
            known => format!("leave the effort out, or use {}", words::list(known, "or")),
        };
        Error::new(Code::ModelUnavailable, message).help(help)
    }
}
