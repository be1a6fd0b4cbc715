//! The short way for code that differs little from the last that went to the same place. It goes with its
//! task's command, in one call. Whenever that cannot be done, `outbound` offers the code as for a first task,
//! and reports any error.

use std::io::{Seek, Write};
use std::path::{Path, PathBuf};

use envlink_api::{Answers, CodeUpdate, Deliver, DeliverWithCode, Part};
use envlink_engine::auth::Credentials;
use envlink_engine::code::Import;
use envlink_engine::peers::delivery;
use envlink_lifecycle::{TaskSpec, Work};
use envlink_policy::{ObjectId, Result};
use envlink_worktree::{Bundle, Checkout, Mirror};

use super::checkout::in_checkout;
use super::inbound;
use super::matching::locate;
use crate::arrived::Route;
use crate::files::{blocking, disk_failure, temporary_file};
use crate::node::Node;

/// A larger bundle is uploaded in pieces, which can go on after an outage.
const MAX_BUNDLE_BYTES: u64 = 1 << 20;

/// An update, and the contexts that its receiver then has.
pub(crate) struct Prepared {
    pub(crate) update: CodeUpdate,
    pub(crate) contexts: Vec<ObjectId>,
}

/// Bundles the spec's snapshot as an update. The route is forgotten until that, or other code, has arrived.
pub(crate) async fn prepare(
    node: &Node,
    route: &Route,
    spec: &TaskSpec,
    top: PathBuf,
) -> Option<Prepared> {
    let (context, node) = (spec.base()?.clone(), node.clone());
    let earlier = node.arrived.take(route)?;
    let since = earlier.first()?.clone();
    let bundle = move |checkout: Checkout, _: &Path| {
        let code = checkout.outgoing(&context)?;
        let bundle = code.update(&earlier, MAX_BUNDLE_BYTES)?;
        Ok(Prepared { update: CodeUpdate { since, bundle }, contexts: code.contexts() })
    };
    let prepared = blocking(move || in_checkout(&node, &top, bundle))
        .await
        .inspect_err(|cause| tracing::debug!(%cause, "the code is no small update"))
        .ok()?;
    tracing::info!(
        bytes = prepared.update.bundle.len(),
        "packed the code for a task, as an update"
    );
    Some(prepared)
}

pub(crate) async fn deliver(
    node: &Node,
    who: &Credentials,
    DeliverWithCode { mut order, update }: DeliverWithCode,
) -> Result<Answers> {
    node.read_as(who, |_, caller| caller.peer("delivers commands").map(drop)).await?;
    let is_imported = match &mut order.work {
        Work::Start { spec, .. } => import(node, who, spec, update).await,
        _ => false,
    };
    if !is_imported {
        return Ok(Answers { answers: Vec::new() });
    }
    let request = Deliver { orders: vec![Part::Known(order)], cursor: 0 };
    node.write_as(who, move |txn, caller| delivery::deliver(txn, caller, &request)).await
}

/// Returns whether it has taken the update, and then names the project in `spec`.
pub(crate) async fn import(
    node: &Node,
    who: &Credentials,
    spec: &mut TaskSpec,
    update: CodeUpdate,
) -> bool {
    let imported = try_import(node, who, spec.clone(), update).await;
    let imported =
        imported.inspect_err(|cause| tracing::debug!(%cause, "an update of code is declined"));
    imported.map(|located| *spec = located).is_ok()
}

async fn try_import(
    node: &Node,
    who: &Credentials,
    mut spec: TaskSpec,
    CodeUpdate { since, bundle }: CodeUpdate,
) -> Result<TaskSpec> {
    node.read_as(who, |_, caller| Ok(caller.may_write()?)).await?;
    locate(node, who, &mut spec).await?;
    let Import { mirror, context, .. } = inbound::permit(node, who, spec.clone(), None).await?;
    let (mut file, scratch) = (temporary_file(&node.home).await?, node.staging());
    let lock = node.git.of(Some(who), Some(&mirror)).await;
    lock.run(move || {
        file.write_all(&bundle).and_then(|()| file.rewind()).map_err(disk_failure)?;
        inbound::note_offer(&mirror)?;
        Mirror::at(&mirror).import_update(
            &Bundle::open(file, &scratch)?,
            [&since, &context],
            &scratch,
        )?;
        Ok(spec)
    })
    .await
}
