//! Which thread each session is. An editor has a session's id before there is a thread, and keeps it.

use std::path::{Path, PathBuf};

use data_encoding::HEXLOWER;
use envlink_api::GetTask;
use envlink_client::Client;
use envlink_platform::{Home, private};
use envlink_policy::text::quoted;
use envlink_policy::{Code, Error, Result};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// How many of a folder's sessions are listed.
const LISTED: usize = 200;

#[derive(Serialize, Deserialize)]
pub(super) struct Saved {
    pub(super) folder: PathBuf,
    /// As the editor's command names it.
    pub(super) environment: Option<String>,
    /// The id of its latest task.
    pub(super) task: String,
}

pub(super) fn new_id() -> Result<String> {
    Ok(HEXLOWER.encode(&envlink_crypto::random::<10>()?))
}

impl Saved {
    pub(super) fn read(home: &Home, id: &str) -> Result<Self> {
        let path = id
            .bytes()
            .all(|byte| byte.is_ascii_hexdigit())
            .then(|| home.editor_sessions().join(id));
        let saved = path.and_then(|path| serde_json::from_slice(&std::fs::read(path).ok()?).ok());
        saved.ok_or_else(|| {
            Error::new(Code::ThreadNotFound, format!("there is no session {}", quoted(id)))
        })
    }

    pub(super) fn write(&self, home: &Home, id: &str) -> Result<()> {
        let folder = home.editor_sessions();
        let written = private::folder(&folder)
            .and_then(|()| private::write(&folder.join(id), &serde_json::to_vec(self)?));
        written.map_err(|cause| {
            Error::new(Code::OrchestrationError, format!("the session cannot be saved: {cause}"))
        })
    }
}

/// Newest first. A session is forgotten with its task.
pub(super) async fn list(
    home: &Home,
    client: &Client,
    environment: Option<String>,
    folder: Option<PathBuf>,
) -> Result<Value> {
    let entries = std::fs::read_dir(home.editor_sessions()).into_iter().flatten().flatten();
    let mut files = Vec::from_iter(
        entries.filter_map(|entry| Some((entry.metadata().ok()?.modified().ok()?, entry.path()))),
    );
    files.sort();
    let mut sessions = Vec::new();
    for (_, path) in files.iter().rev() {
        let id = path.file_name().unwrap_or_default().to_string_lossy();
        let is_wanted = |own: &Saved| {
            own.environment == environment
                && folder.as_deref().is_none_or(|wanted: &Path| wanted == own.folder)
        };
        let Some(saved) = Saved::read(home, &id).ok().filter(is_wanted) else { continue };
        match client.call(GetTask { task: saved.task, or_child: false, changes_so_far: false }).await {
            Ok(task) => sessions.push(json!({ "sessionId": id, "cwd": saved.folder, "title": task.title, "updatedAt": task.last_activity_at })),
            Err(error) if error.code == Code::TaskNotFound => drop(std::fs::remove_file(path)),
            Err(error) => return Err(error),
        }
        if sessions.len() == LISTED {
            break;
        }
    }
    Ok(json!({ "sessions": sessions }))
}
