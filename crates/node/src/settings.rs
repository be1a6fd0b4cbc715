//! The engine's settings, from the config and this machine.

use std::env::consts::{ARCH, OS};

use envlink_engine::{Folders, ProviderInfo, Settings};
use envlink_platform::{Home, hardware};
use envlink_policy::{Description, EnvironmentId, Host, Label, Tag};
use envlink_providers::Catalog;

use crate::config::Config;

/// It blocks.
pub(crate) fn of(home: &Home, config: &Config, id: &EnvironmentId, catalog: &Catalog) -> Settings {
    let providers = catalog.iter().map(|provider| ProviderInfo {
        id: provider.id().clone(),
        driver: provider.driver(),
        offer_to_owner: provider.offer(false),
        offer_to_guests: provider.offer(true),
        offer_in_sandbox: provider.offer_in_sandbox(),
        steers: provider.steers(),
    });
    Settings {
        host: Host {
            environment_id: id.clone(),
            label: config.label.clone().unwrap_or_else(host_name),
            max_runtime_mode: config.max_runtime_mode,
        },
        folders: Folders {
            home: home.path().to_owned(),
            attachments: home.all_attachments(),
            mirrors: home.mirrors(),
            scratch: home.scratch(),
            worktrees: home.worktrees(),
        },
        description: Description {
            system: Tag::suggest(OS),
            architecture: Tag::suggest(ARCH),
            processors: hardware::processors(),
            memory_mib: hardware::memory_mib(),
            gpus: hardware::gpus(),
            tags: config.tags.clone(),
            projects: Vec::new(),
            providers: Vec::new(),
        },
        max_running: config.max_running,
        default_provider: config.default_provider.clone(),
        providers: providers.collect(),
        sandbox: config.sandbox.0.clone(),
        channels: config.notify.channels(),
        public_url: config.console.as_ref().map(|console| console.public_url.clone()),
    }
}

fn host_name() -> Label {
    let name = gethostname::gethostname().to_string_lossy().into_owned();
    Label::suggest(name.split('.').next().unwrap_or_default())
}
