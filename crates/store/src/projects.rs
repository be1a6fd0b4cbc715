//! The folders that the owner has registered.

use std::collections::BTreeSet;
use std::path::PathBuf;

use envlink_policy::{OwnerPermit, ProjectName, RuntimeMode};
use serde::{Deserialize, Serialize};

use crate::Result;
use crate::sql::{Json, Sql};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Project {
    pub name: ProjectName,
    pub folder: PathBuf,
    pub default_mode: Option<RuntimeMode>,
    /// The digests of the agent configuration files that the owner has accepted.
    pub trusted: BTreeSet<String>,
    /// The command that makes a new worktree ready.
    pub setup: Option<String>,
    /// The paths in the folder that every worktree gets a copy of.
    pub shared: Vec<PathBuf>,
    /// Those that every worktree gets a link to.
    #[serde(default)]
    pub linked: Vec<PathBuf>,
}

pub struct Projects<'a>(pub(crate) &'a Sql);

impl Projects<'_> {
    pub fn get(&self, name: &str) -> Result<Option<Project>> {
        let select = "SELECT rowid, record FROM projects WHERE name = ?";
        let row = self.0.caches.projects.get(&name.to_owned(), self.0, select, [name])?;
        Ok(row.map(|row| row.value.clone()))
    }

    pub fn all(&self) -> Result<Vec<Project>> {
        self.0.records("SELECT record FROM projects ORDER BY name", ())
    }

    pub fn put(&self, _owner: &OwnerPermit, project: &Project) -> Result<()> {
        self.0.caches.projects.forget(&project.name.to_string());
        self.0.write("REPLACE INTO projects VALUES (?, ?)", (project.name.as_str(), Json(project)))
    }

    pub fn remove(&self, _owner: &OwnerPermit, name: &ProjectName) -> Result<()> {
        self.0.caches.projects.forget(&name.to_string());
        self.0.write("DELETE FROM projects WHERE name = ?", [name.as_str()])
    }
}
