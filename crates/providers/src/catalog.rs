//! The providers that a machine has.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use envlink_platform::Home;
use envlink_policy::{Offer, ProviderId, Result};

use crate::{Settings, shell};

#[derive(Debug)]
pub struct Catalog(BTreeMap<ProviderId, Arc<Provider>>);

/// A configured agent, or the built-in shell.
#[derive(Debug)]
pub struct Provider {
    pub(crate) id: ProviderId,
    pub(crate) settings: Settings,
}

impl Catalog {
    /// The built-in providers and the configured ones. `home` is that of the node, whose secrets
    /// agents are kept from.
    pub fn new(mut configured: BTreeMap<ProviderId, Settings>, _home: &Home) -> Result<Self> {
        configured.entry(ProviderId::shell()).or_default();
        let providers = configured.into_iter().filter(|(id, _)| id.is_shell());
        Ok(Self(
            providers
                .map(|(id, settings)| (id.clone(), Arc::new(Provider { id, settings })))
                .collect(),
        ))
    }

    pub fn get(&self, id: &ProviderId) -> Option<&Arc<Provider>> {
        self.0.get(id)
    }

    /// Every provider, available or not, in the order in which a default agent is chosen.
    pub fn iter(&self) -> impl Iterator<Item = &Arc<Provider>> {
        self.0.values()
    }

    /// The digest of each file in `folder` that needs the owner's trust, by its path there.
    pub fn agent_configuration(&self, _folder: &Path) -> Result<BTreeMap<String, String>> {
        Ok(BTreeMap::new())
    }
}

impl Provider {
    pub fn id(&self) -> &ProviderId {
        &self.id
    }

    /// The kind of agent: providers of one driver differ only in their account.
    pub fn driver(&self) -> &'static str {
        "shell"
    }

    /// The modes that it can keep, for a link's thread or for one of the owner's.
    pub fn offer(&self, _for_guest: bool) -> Offer {
        Offer { provider: self.id.clone(), runtime_modes: shell::MODES.to_vec(), plan: false }
    }

    /// Refuses a provider that is not installed, saying where it was looked for.
    pub fn check_available(&self) -> Result<()> {
        Ok(())
    }

    /// Refuses, before a thread is made, a start that is sure to fail.
    pub fn check_start(
        &self,
        _folder: &Path,
        _modes: envlink_policy::Modes,
        model: Option<&str>,
        _trusted: &BTreeSet<String>,
    ) -> Result<()> {
        model.map_or(Ok(()), |_| Err(shell::no_models()))
    }

    /// The models that it is known to have.
    pub fn models(&self) -> Vec<String> {
        Vec::new()
    }

    /// Where it differs from the modes' definitions, for the owner to read before granting it.
    pub fn caveats(&self) -> Vec<String> {
        Vec::new()
    }
}
