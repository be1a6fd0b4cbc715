//! What stays the same for as long as a node runs.

use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use envlink_policy::{Actor, Host, Offer, ProviderId, Result};

#[derive(Debug, Clone)]
pub struct Settings {
    pub host: Host,
    pub folders: Folders,
    pub max_running: NonZeroU32,
    pub default_provider: Option<ProviderId>,
    pub providers: Vec<ProviderInfo>,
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
    pub(crate) fn offer(&self, for_guest: bool) -> &Offer {
        if for_guest { &self.offer_to_guests } else { &self.offer_to_owner }
    }

    pub(crate) fn steers(&self) -> bool {
        self.steers.load(Ordering::Relaxed)
    }

    /// Anything else is part of envlink, and so always installed.
    pub(crate) fn is_agent(&self) -> bool {
        self.driver != "shell"
    }
}
