//! The folders that the owner has registered.

use std::collections::BTreeSet;
use std::path::PathBuf;

use envlink_policy::{AllowedCommand, OwnerPermit, ProjectName, RuntimeMode};

use crate::Result;
use crate::record::{Json, decode};
use crate::sql::cache::Row;
use crate::sql::{Sql, parsed, size};

#[derive(Debug, Clone, PartialEq, Eq)]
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
    pub linked: Vec<PathBuf>,
    /// The commands that any thread runs there without an approval.
    pub allow_commands: Vec<AllowedCommand>,
}

pub struct Projects<'a>(pub(crate) &'a Sql);

impl Projects<'_> {
    pub fn get(&self, name: &str) -> Result<Option<Project>> {
        let load =
            || self.0.row("SELECT rowid, name, record FROM projects WHERE name = ?", [name], read);
        Ok(self.0.caches.projects.get(self.0, name, load)?.map(|row| row.value.clone()))
    }

    pub fn all(&self) -> Result<Vec<Project>> {
        self.0.rows("SELECT rowid, name, record FROM projects ORDER BY name", (), |row| {
            Ok(read(row)?.value)
        })
    }

    pub fn put(&self, _owner: &OwnerPermit, project: &Project) -> Result<()> {
        self.0.caches.projects.forget(&project.name.to_string());
        self.0.write(
            "REPLACE INTO projects (name, record) VALUES (?, ?)",
            (project.name.as_str(), Json(project)),
        )
    }

    pub fn remove(&self, _owner: &OwnerPermit, name: &ProjectName) -> Result<()> {
        self.0.caches.projects.forget(&name.to_string());
        self.0.write("DELETE FROM projects WHERE name = ?", [name.as_str()])
    }
}

fn read(row: &rusqlite::Row<'_>) -> Result<Row<Project>> {
    Ok(Row {
        seq: row.get(0)?,
        bytes: size(row, 2..3)?,
        value: decode(row, 2, (parsed(row, 1)?,))?,
    })
}
