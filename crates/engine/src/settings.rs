//! What a node's config and its machine decide. It changes only at a reload.

use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use envlink_api::Channel;
use envlink_policy::{Actor, Description, Host, Offer, ProviderId, Result, Sandbox, ThreadFacts};

#[derive(Debug, Clone)]
pub struct Settings {
    pub host: Host,
    pub folders: Folders,
    /// Without the projects and providers, which depend on who is told.
    pub description: Description,
    pub max_running: NonZeroU32,
    pub default_provider: Option<ProviderId>,
    pub providers: Vec<ProviderInfo>,
    /// For work that asks for a sandbox, and has no grant that describes one.
    pub sandbox: Sandbox,
    /// How the owner is notified.
    pub channels: Vec<Channel>,
    /// The origin at which devices reach the console, if they do.
    pub public_url: Option<String>,
}

/// The node's home, and the folders in it that hold one entry for each thread or repository.
#[derive(Debug, Clone)]
pub struct Folders {
    pub home: PathBuf,
    pub attachments: PathBuf,
    pub mirrors: PathBuf,
    pub scratch: PathBuf,
    pub worktrees: PathBuf,
}

/// A configured provider, which may not be installed.
#[derive(Debug, Clone)]
pub struct ProviderInfo {
    pub id: ProviderId,
    pub driver: &'static str,
    pub offer_to_owner: Offer,
    pub offer_to_guests: Offer,
    pub offer_in_sandbox: Offer,
    /// Whether a message can reach its turn under way. Its agent says so each time that it starts.
    pub steers: Arc<AtomicBool>,
}

impl Settings {
    pub(crate) fn provider(&self, id: &ProviderId) -> Option<&ProviderInfo> {
        self.providers.iter().find(|provider| provider.id == *id)
    }
}

impl Folders {
    /// Refuses a file that `actor` could not read without asking. `file` has its links resolved.
    pub fn check_attachable(&self, actor: &Actor, file: &Path) -> Result<()> {
        let own = actor.caller().thread_id().map(|thread| self.attachments.join(thread.as_str()));
        actor.may_attach(file, own.as_deref(), &self.home)
    }
}

impl ProviderInfo {
    /// For a new thread of `actor`'s.
    pub(crate) fn offer_to(&self, actor: &Actor, asks_for_sandbox: bool) -> &Offer {
        self.offer(actor.guest().is_some(), asks_for_sandbox || actor.needs_sandbox())
    }

    pub(crate) fn offer_for(&self, thread: &ThreadFacts) -> &Offer {
        self.offer(thread.lineage.link_origin.is_some(), thread.sandboxed)
    }

    fn offer(&self, for_guest: bool, sandboxed: bool) -> &Offer {
        match (sandboxed, for_guest) {
            (true, _) => &self.offer_in_sandbox,
            (false, true) => &self.offer_to_guests,
            (false, false) => &self.offer_to_owner,
        }
    }

    pub(crate) fn steers(&self) -> bool {
        self.steers.load(Ordering::Relaxed)
    }

    /// Anything else is part of envlink, and so always installed.
    pub(crate) fn is_agent(&self) -> bool {
        self.driver != "shell"
    }
}
