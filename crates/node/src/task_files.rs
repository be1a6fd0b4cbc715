//! Fetching files from a task's folder.
//!
//! The machine that did the work has `source`. The caller's has `download`, and then `destination`.

mod destination;
mod download;
mod pattern;
pub(crate) mod source;

use envlink_api::{FetchFiles, FetchedFiles, ListFiles, TaskFiles};
use envlink_engine::auth::Credentials;
use envlink_engine::task_files::{self, Fetch};
use envlink_policy::text::quoted;
use envlink_policy::{Error, Listing, Result, limits};

use self::destination::Destination;
use self::download::Download;
use self::pattern::Pattern;
use crate::files::{blocking, remove_folder};
use crate::node::Node;
use crate::remote::Remote;

/// Writes all of the files, or none.
pub(crate) async fn fetch(
    node: &Node,
    who: &Credentials,
    request: FetchFiles,
) -> Result<FetchedFiles> {
    let FetchFiles { task: typed, patterns, to, overwrite } = request;
    let Fetch { task, actor, folder, forward } =
        node.write_as(who, move |txn, caller| task_files::plan(txn, caller, &typed)).await?;
    let parsed = Pattern::parse_all(&patterns)?;
    let remote = forward.map(|forward| Remote::new(node, forward)).transpose()?;

    let request = ListFiles { task_id: task.clone(), patterns };
    let TaskFiles { files } = match &remote {
        Some(remote) => remote.call_slow(request, source::PATIENCE).await?,
        None => source::list(node, who, request).await?,
    };
    limits::FETCHED_FILES.check(files.len())?;
    if let Some(file) =
        files.iter().find(|file| !parsed.iter().any(|pattern| pattern.matches(&file.path)))
    {
        return Err(Error::invalid(format!(
            "{} was offered, which is not what was asked for",
            quoted(&file.path)
        )));
    }
    let destination = Destination {
        home: node.home.clone(),
        actor,
        folder: folder.unwrap_or_default().join(to.unwrap_or_default()),
        overwrite,
    };
    let (own, listed) = (destination.clone(), files.clone());
    if let Err(refusal) = blocking(move || own.check_allowed(&listed)).await {
        return Err(node.audited(who, refusal).await);
    }

    let download = Download::new(node, who, remote.as_ref(), &task, &files);
    let _lock = node.git.on(&download.folder).await;
    let staged = download.run().await?;
    let folder = blocking(move || destination.place(&staged)).await?;
    remove_folder(download.folder).await?;
    let older =
        Listing::from_iter(files.iter().filter(|file| !file.written).map(|file| file.path.clone()));
    let note = older
        .summary()
        .map(|names| format!("The task did not write {names}, which was there before it ran."));
    Ok(FetchedFiles { folder, files, note })
}

/// Refuses the paths and globs that no fetch would take.
pub fn check_fetch_patterns(patterns: &[String]) -> Result<()> {
    Pattern::parse_all(patterns).map(drop)
}
