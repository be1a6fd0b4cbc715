//! Bringing a task's changes and files here.

use async_stream::try_stream;
use axum::body::Body;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use envlink_api::{BeginApply, CollectChanges, FetchFiles};
use envlink_client::Client;
use envlink_lifecycle::CodeOrigin;
use envlink_platform::{private, real_path};
use envlink_policy::{Code, Error, Listing, Result};
use envlink_worktree::ApplyOptions;
use futures::TryStreamExt;
use tokio::io::AsyncReadExt;

use super::done::Done;
use crate::checkout::in_checkout;
use crate::fields::Fields;

const PIECE: usize = 64 << 10;

pub(super) async fn apply(client: &Client, form: &Fields) -> Result<Done> {
    let (undo, with_commits) = (form.has("undo"), form.has("commits"));
    let request = BeginApply {
        task: form.required("target")?,
        commit: form.required("commit")?.parse()?,
        undo,
    };
    let (task, secret) =
        (client.call(request).await?, real_path(client.home().path()).map_err(disk)?);
    let subject = CodeOrigin::subject(
        &task.title,
        task.provider_instance_id.is_some_and(|own| own.is_shell()),
    );
    let changes = task.changes.ok_or_else(|| Error::invalid("that task has no changes"))?;

    let files = in_checkout(changes, move |checkout, changes| match &changes.branch {
        _ if undo => checkout.undo(Some(&changes.commit)),
        Some(branch) => {
            let options = ApplyOptions {
                branch,
                secret: &secret,
                commits: with_commits.then_some(subject.as_str()),
            };
            Ok(checkout.apply([&changes.base_commit, &changes.commit], options)?.files)
        }
        None => Ok(Vec::new()),
    });
    Ok(Done::say(match Listing::from_iter(files.await?).summary() {
        Some(names) => format!("{} {names}.", if undo { "Put back" } else { "Changed" }),
        None => "No file had to be changed.".to_owned(),
    }))
}

pub(super) async fn collect(client: &Client, form: &Fields) -> Result<Done> {
    let task = client.call(CollectChanges { task: form.required("target")? }).await?;
    let count = task.changes.map_or(0, |changes| changes.file_count);
    Ok(Done::say(format!(
        "Fetched. It has changed {count} file{} in all.",
        if count == 1 { "" } else { "s" }
    )))
}

/// The node fetches the file into a private folder, which lasts until the browser has it.
pub(super) async fn download(client: &Client, form: &Fields) -> Result<Response> {
    let temporary = tempfile::tempdir().map_err(disk)?;
    let to = temporary.path().join("fetched");
    private::folder(&to).map_err(disk)?;
    let patterns = vec![form.required("path")?];
    let fetched = client
        .call(FetchFiles {
            task: form.required("target")?,
            patterns,
            to: Some(to),
            overwrite: false,
        })
        .await?;
    let [only] = fetched.files.as_slice() else {
        let names = Listing::from_iter(fetched.files.into_iter().map(|file| file.path)).summary();
        return Err(Error::invalid(format!(
            "that path matches {}",
            names.unwrap_or("no file".into())
        ))
        .help("name one file, or fetch them all with `envlink get`"));
    };
    let mut file = tokio::fs::File::open(fetched.folder.join(&only.path)).await.map_err(disk)?;
    let pieces = try_stream! {
        let _temporary = temporary;
        loop {
            let mut piece = Vec::with_capacity(PIECE);
            if file.read_buf(&mut piece).await? == 0 {
                break;
            }
            yield piece;
        }
    };
    let name = only.path.rsplit('/').next().unwrap_or_default();
    let headers = [
        (header::CONTENT_TYPE, "application/octet-stream".to_owned()),
        (header::CONTENT_LENGTH, only.size.to_string()),
        (
            header::HeaderName::from_static("envlink-file"),
            form_urlencoded::Serializer::new(String::new()).append_pair("name", name).finish(),
        ),
    ];
    Ok((headers, Body::from_stream(pieces.map_err(disk))).into_response())
}

fn disk(cause: std::io::Error) -> Error {
    Error::new(Code::OrchestrationError, format!("cannot access a local file: {cause}"))
}
