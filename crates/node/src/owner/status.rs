//! The node at a glance, with whatever needs its owner's attention.

use envlink_api::{GetStatus, Link, NodeStatus, Provider, Warning};
use envlink_mesh::{Address, Relay};
use envlink_policy::{Actor, Result};

use super::projects;
use crate::credentials::Credentials;
use crate::disk::blocking;
use crate::node::Node;
use crate::step::Step;
use crate::{VERSION, links, restore, threads};

pub(crate) async fn get(node: &Node, who: &Credentials, _: GetStatus) -> Result<NodeStatus> {
    links::retry_lost(node).await?;
    let addresses = Address::to_strings(&links::addresses::look(node));
    let stored = node.ask(who, move |step, asker| {
        let (host, actor) = (&step.node.host, &asker.actor);
        let (providers, links) =
            (threads::offer::providers(step, actor), links::views(step, actor)?);
        let (warnings, projects) = match actor {
            Actor::Owner => (warnings(step, &providers, &links)?, step.tx.projects.all()?),
            _ => Default::default(),
        };
        let status = NodeStatus {
            environment_id: host.environment_id.clone(),
            label: host.label.clone(),
            version: VERSION.to_owned(),
            addresses,
            max_runtime_mode: host.max_runtime_mode,
            providers,
            links,
            warnings,
        };
        Ok((status, projects))
    });
    let (mut status, projects) = stored.await?;
    // Outside the step, since a project's disk may be slow or gone.
    blocking(move || {
        status.warnings.extend(projects.iter().filter_map(projects::missing_folder));
        Ok(status)
    })
    .await
}

fn warnings(step: &Step<'_>, providers: &[Provider], links: &[Link]) -> Result<Vec<Warning>> {
    let default = step.node.config.default_provider.as_ref();
    let default =
        providers.iter().filter(|provider| Some(&provider.provider_instance_id) == default);
    let errors = (links.iter().filter_map(|link| link.last_error.as_ref()))
        .chain(default.filter_map(|provider| provider.error.as_ref()));
    let mut warnings: Vec<Warning> = errors
        .map(|error| Warning {
            code: error.code.to_string(),
            message: error.message.clone(),
            help: error.help.clone(),
        })
        .collect();

    warnings.extend(restore::warning(step)?);
    let relay = step.node.relay.as_ref().and_then(Relay::connection_error);
    warnings.extend(relay.map(|error| Warning {
        code: "relay_unreachable".into(),
        message: error.message,
        help: error.help,
    }));

    let installed = step.node.catalog.iter().filter(|provider| provider.check_available().is_ok());
    let caveat = |message| Warning { code: "provider_caveat".into(), message, help: None };
    warnings.extend(installed.flat_map(|provider| provider.caveats()).map(caveat));
    Ok(warnings)
}
