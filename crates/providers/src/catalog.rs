//! The providers that a machine has.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use envlink_platform::Home;
use envlink_policy::{ProviderId, Result};

use crate::{Provider, Settings, VariablePattern, driver, trust};

#[derive(Debug)]
pub struct Catalog(Vec<Arc<Provider>>);

impl Catalog {
    /// The built-in providers and the configured ones. `home` is that of the node, whose secrets
    /// agents are kept from. `pass_env` is added to that of every provider.
    pub fn new(
        configured: BTreeMap<ProviderId, Settings>,
        pass_env: &[VariablePattern],
        home: &Home,
    ) -> Result<Self> {
        let mut built_in: Vec<ProviderId> =
            driver::KNOWN.iter().map(|driver| driver.name.parse()).collect::<Result<_>>()?;
        built_in.push(ProviderId::shell());
        built_in.retain(|id| !configured.contains_key(id));

        let unconfigured = built_in.into_iter().map(|id| (id, Settings::default()));
        let providers = configured.into_iter().chain(unconfigured);
        let providers = providers.map(|(id, mut settings)| {
            settings.pass_env.extend_from_slice(pass_env);
            Provider::new(id, settings, home)
        });
        #[cfg(feature = "nothing")]
        let providers = providers.chain([crate::nothing::provider(home)]);
        providers.map(|provider| provider.map(Arc::new)).collect::<Result<_>>().map(Self)
    }

    /// Takes over from `earlier` the providers whose settings are the same, with what is known of them and
    /// their kept agents.
    pub fn keeping(mut self, earlier: &Self) -> Self {
        for provider in &mut self.0 {
            if let Some(same) =
                earlier.get(provider.id()).filter(|own| own.settings == provider.settings)
            {
                *provider = Arc::clone(same);
            }
        }
        self
    }

    pub fn get(&self, id: &ProviderId) -> Option<&Arc<Provider>> {
        self.iter().find(|provider| provider.id() == id)
    }

    /// Every provider, available or not, in the order in which a default agent is chosen.
    pub fn iter(&self) -> impl Iterator<Item = &Arc<Provider>> {
        self.0.iter()
    }

    /// The digest of each file in `folder` that needs the owner's trust, by its path there.
    pub fn agent_configuration(&self, folder: &Path) -> Result<BTreeMap<String, String>> {
        let widening_files: Vec<&str> =
            driver::KNOWN.iter().flat_map(|driver| driver.widening_files).copied().collect();
        let mut files = trust::digests(folder, &widening_files)?;
        // Extensions that cannot be read stay left out, and each task says why.
        let extensions = driver::KNOWN.iter().map(|driver| driver.extensions.digests(folder));
        files.extend(extensions.flatten().flatten());
        Ok(files)
    }
}

#[cfg(test)]
mod tests {
    use envlink_policy::RuntimeMode::{ApprovalRequired, Auto, AutoAcceptEdits, FullAccess};
    use serde_json::{Value, json};

    use super::*;

    fn catalog(tables: Value) -> Catalog {
        let home = Home::at(Path::new("node")).unwrap();
        Catalog::new(serde_json::from_value(tables).unwrap(), &[], &home).unwrap()
    }

    fn provider(id: &str, table: Value) -> Arc<Provider> {
        catalog(json!({id: table})).get(&id.parse().unwrap()).unwrap().clone()
    }

    #[test]
    fn configured_providers_come_before_known_ones() {
        let catalog = catalog(json!({"work": {"driver": "claude"}, "pi": {}}));
        let ids: Vec<&str> = catalog.iter().map(|provider| provider.id().as_str()).collect();
        assert_eq!(ids, ["pi", "work", "claude", "codex", "gemini", "opencode", "shell"]);
    }

    #[test]
    fn modes_that_leave_the_key_readable_reach_links_only_by_the_owners_word() {
        let all = [ApprovalRequired, AutoAcceptEdits, Auto, FullAccess];
        let codex = provider("codex", json!({}));
        assert_eq!(codex.offer(false).runtime_modes, all);
        assert_eq!(codex.offer(true).runtime_modes, [Auto, FullAccess]);
        assert!(codex.caveats().iter().any(|line| line.contains("unconfined_reads = true")));

        let allowed = provider("codex", json!({"unconfined_reads": true}));
        assert_eq!(allowed.offer(true).runtime_modes, all);
    }

    #[test]
    fn any_other_agent_offers_what_its_owner_lists() {
        let unlisted = provider("mine", json!({"driver": "acp", "command": ["mine"]}));
        assert_eq!(
            unlisted.offer(true).runtime_modes,
            [ApprovalRequired, AutoAcceptEdits, FullAccess]
        );
        let table = json!({"driver": "acp", "command": ["mine"], "modes": ["full-access", "auto"]});
        assert_eq!(provider("mine", table).offer(true).runtime_modes, [Auto, FullAccess]);
    }
}
