//! A dry run: every check of a real start, with nothing stored on either machine.

use std::time::Duration;

use envlink_api::{Delegate, Preview, PreviewStart};
use envlink_lifecycle::Brief;
use envlink_policy::{Relation, Result};

use super::start::{check_room, complete_brief, key_of};
use crate::attachments::Sources;
use crate::code::inbound;
use crate::code::survey::Purpose;
use crate::credentials::Credentials;
use crate::links::Remote;
use crate::lookup::{self, Route};
use crate::node::Node;
use crate::threads::offer;

pub(crate) async fn preview(
    node: &Node,
    who: &Credentials,
    request: PreviewStart,
) -> Result<Preview> {
    let PreviewStart { environment, brief, key, files, without_tree } = request;
    let mut real =
        Delegate { environment: environment.clone(), brief, key, files, ..Delegate::default() };
    let key = key_of(&real)?;
    let planned = node.act(who, move |step, asker| {
        key.recall(step, &asker.actor)?;
        let route = lookup::route(step, &asker.actor, real.environment.as_deref())?;
        let survey = complete_brief(step, asker, &route, Relation::Delegated, &mut real.brief)?;
        let files = Sources::find(step.node, asker, &real.files)?;
        check_room(step, &asker.actor).map(|()| (route, survey, files, real.brief))
    });
    let (route, survey, files, mut brief) = planned.await?;
    if let Some(survey) = &survey {
        survey.describe(&mut brief).await?;
    }
    if matches!(route, Route::Here) && brief.source.is_some() {
        inbound::locate(node, who, &mut brief).await?;
    }
    let mut preview = ask(node, who, environment, brief.clone()).await?;
    if let Some(survey) = survey.filter(|_| !without_tree) {
        brief.isolation = Some(preview.isolation);
        let recorded = survey.record(node, &mut brief, Purpose::DryRun).await?;
        (preview.sent, preview.note) = (recorded.tree.map(|tree| tree.sent), recorded.remark);
    }
    files.check().await.map(|()| preview)
}

/// The answer of the machine that would do the work.
async fn ask(
    node: &Node,
    who: &Credentials,
    environment: Option<String>,
    brief: Brief,
) -> Result<Preview> {
    let asked = brief.asked;
    let routed = node.ask(who, move |step, asker| {
        match lookup::route(step, &asker.actor, environment.as_deref())? {
            Route::Here => Ok(None),
            Route::Link(link) => Remote::to_write(step, &asker.actor, *link, Some(asked)).map(Some),
        }
    });
    let Some(remote) = routed.await? else {
        return node.ask(who, move |step, asker| offer::preview(step, asker, &brief)).await;
    };
    let preview = remote.call(PreviewStart { brief, ..PreviewStart::default() }, Duration::ZERO);
    Ok(Preview { sent: None, note: None, ..preview.await? })
}
