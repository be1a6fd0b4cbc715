//! A dry run: every check of a real start, with nothing stored on either machine.

use envlink_api::{Delegate, Preview, PreviewStart};
use envlink_engine::auth::Credentials;
use envlink_engine::links::Forward;
use envlink_engine::queries::machine;
use envlink_engine::received;
use envlink_engine::requests::{self, Start, any};
use envlink_lifecycle::TaskSpec;
use envlink_policy::Result;

use super::submit::delegation;
use crate::attachments::collect::Sources;
use crate::code::matching;
use crate::code::snapshot::{self, Purpose};
use crate::node::Node;
use crate::remote::Remote;

pub(crate) async fn preview(
    node: &Node,
    who: &Credentials,
    request: PreviewStart,
) -> Result<Preview> {
    let PreviewStart { environment, brief, key, files, without_tree, any } = request;
    let (key, start) =
        delegation(Delegate { environment, brief, key, files, any, ..Delegate::default() })?;
    let planned = start.clone();
    let plan = node.read_as(who, move |txn, caller| match planned.any {
        Some(_) => any::plan(txn, caller, &planned),
        None => requests::plan_preview(txn, caller, &key, &planned),
    });
    let mut plan = plan.await?;
    let (files, mut spec) =
        (Sources::find(node, who, &plan).await?, plan.spec.take().unwrap_or_default());
    if let Some(code) = &plan.code {
        snapshot::describe(node, code, &mut spec).await?;
    }
    if plan.is_local && spec.source.is_some() {
        matching::locate(node, who, &mut spec).await?;
    }
    let mut preview = match start.any {
        Some(_) => on_any(node, who, start, &spec).await?,
        None => on_named(node, who, start.environment, &spec).await?,
    };
    if let Some(code) = plan.code.filter(|_| !without_tree) {
        spec.isolation = Some(preview.isolation);
        let recorded = snapshot::record(node, code, &mut spec, Purpose::DryRun).await?;
        (preview.sent, preview.note) = (recorded.tree.map(|tree| tree.sent), recorded.remark);
    }
    files.check().await.map(|()| preview)
}

async fn on_named(
    node: &Node,
    who: &Credentials,
    environment: Option<String>,
    spec: &TaskSpec,
) -> Result<Preview> {
    let own = spec.clone();
    let routed = node.read_as(who, move |txn, caller| {
        caller.unaudited(txn, machine::preview(txn, caller, environment.as_deref(), &own))
    });
    match routed.await?? {
        Ok(preview) => Ok(preview),
        Err(forward) => over_link(node, forward, spec).await,
    }
}

/// The answer of the first machine that would take the task.
async fn on_any(node: &Node, who: &Credentials, start: Start, spec: &TaskSpec) -> Result<Preview> {
    let (tags, own, warm) =
        (start.any.clone().unwrap_or_default(), spec.clone(), node.arrived.machines_with(spec));
    let candidates =
        node.read_as(who, move |txn, caller| any::candidates(txn, caller, &start, &own, &warm));
    let mut reasons = Vec::new();
    for candidate in candidates.await? {
        reasons.push(match candidate {
            Ok(forward) => match over_link(node, forward.clone(), spec).await {
                Ok(preview) => {
                    return Ok(Preview { machine: Some(forward.link.peer.label), ..preview });
                }
                Err(error) => error.message,
            },
            Err(reason) => reason,
        });
    }
    Err(node.read(move |txn| any::nothing_fits(txn, &tags, reasons)).await?)
}

async fn over_link(node: &Node, forward: Forward, spec: &TaskSpec) -> Result<Preview> {
    let request = PreviewStart { brief: spec.clone(), ..PreviewStart::default() };
    Remote::new(node, forward)?.call(request).await.map(received::preview)
}
