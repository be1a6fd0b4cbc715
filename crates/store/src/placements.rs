//! The tasks for which this machine chooses a link, until one has accepted them.

use envlink_lifecycle::{CodeOrigin, PeerCommand, SentFiles, TaskSpec, Work};
use envlink_policy::{Claims, CommandId, EnvironmentId, Relation, Tag, TaskId};

use crate::Result;
use crate::record::{Json, decode};
use crate::sql::{Sql, parsed};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Placement {
    pub task_id: TaskId,
    /// The same on every link that it is tried on.
    pub command_id: CommandId,
    pub claims: Claims,
    /// As its caller gave it. An upload fills in what is true of one machine only.
    pub spec: TaskSpec,
    /// Its caller, as the audit log names them.
    pub actor: String,
    pub tags: Vec<Tag>,
    pub may_wait: bool,
    /// Its code includes the ignored files that `.worktreeinclude` lists.
    pub has_ignored: bool,
    /// The machines that were last sent this repository.
    pub warm: Vec<EnvironmentId>,
    pub refusals: Vec<Refusal>,
    /// The link that was chosen for it was lost before it was sent.
    pub was_cut_off: bool,
    /// The task's own, before an upload has changed them.
    pub code_origin: Option<CodeOrigin>,
    pub sent: Option<SentFiles>,
    pub remark: Option<String>,
}

/// A machine that will never run the task.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Refusal {
    pub by: EnvironmentId,
    pub reason: String,
}

impl Placement {
    pub fn work(&self) -> Work {
        Work::Start {
            relation: Relation::Delegated,
            task_id: self.task_id.clone(),
            spec: self.spec.clone(),
        }
    }

    pub fn command(&self) -> PeerCommand {
        PeerCommand { id: self.command_id.clone(), claims: self.claims.clone(), work: self.work() }
    }

    /// Tasks with the same queue key fit the same machines, so only the oldest of them has to be tried.
    fn queue(&self) -> String {
        let TaskSpec { project, provider, asked, sandbox, isolation, .. } = &self.spec;
        let refused = Vec::from_iter(self.refusals.iter().map(|refusal| refusal.by.short()));
        let waits = (self.may_wait, self.was_cut_off);
        let limits = (&self.claims.ceilings, self.claims.sandboxed, self.has_ignored, waits);
        format!("{:?}", (&self.tags, project, provider, asked, sandbox, isolation, limits, refused))
    }
}

pub struct Placements<'a>(pub(crate) &'a Sql);

impl Placements<'_> {
    pub fn get(&self, task: &TaskId) -> Result<Option<Placement>> {
        self.0.row("SELECT task, record FROM placements WHERE task = ?", [task.as_str()], read)
    }

    /// One that `waits` is in no outbox.
    pub fn put(&self, placement: &Placement, waits: bool) -> Result<()> {
        self.0.write(
            "INSERT INTO placements (task, command_id, queue, record) VALUES (?1, ?2, ?3, ?4)
             ON CONFLICT (task) DO UPDATE SET queue = ?3, record = ?4",
            (
                placement.task_id.as_str(),
                placement.command_id.as_str(),
                waits.then(|| placement.queue()),
                Json(placement),
            ),
        )
    }

    pub fn remove(&self, task: &TaskId) -> Result<()> {
        self.0.write("DELETE FROM placements WHERE task = ?", [task.as_str()])
    }

    pub fn tasks(&self) -> Result<Vec<TaskId>> {
        self.0.rows("SELECT task FROM placements", (), |row| parsed(row, 0))
    }

    /// The oldest waiting task of each queue, oldest first. It costs one seek for each queue, however long.
    pub fn heads(&self) -> Result<Vec<Placement>> {
        let sql = "SELECT task, record, queue, seq FROM placements WHERE queue > ? ORDER BY queue, seq LIMIT 1";
        let (mut heads, mut queue) = (Vec::<(i64, _)>::new(), String::new());
        while let Some((head, next)) =
            self.0.row(sql, [&queue], |row| Ok(((row.get(3)?, read(row)?), row.get(2)?)))?
        {
            heads.push(head);
            queue = next;
        }
        heads.sort_by_key(|(seq, _)| *seq);
        Ok(heads.into_iter().map(|(_, placement)| placement).collect())
    }

    pub fn count_waiting(&self) -> Result<usize> {
        self.0.count("SELECT count(*) FROM placements WHERE queue NOT NULL", ())
    }

    pub fn is_waiting(&self, command: &CommandId) -> Result<bool> {
        let sql = "SELECT count(*) FROM placements WHERE queue NOT NULL AND command_id = ?";
        Ok(self.0.count(sql, [command.as_str()])? > 0)
    }

    /// Those in the outbox of `link` that it cannot have seen.
    pub fn unsent_on(&self, link: &EnvironmentId) -> Result<Vec<Placement>> {
        let sql =
            "SELECT task, placements.record FROM outbox CROSS JOIN placements ON task = opens_task
                   WHERE link = ? AND NOT sent";
        self.0.rows(sql, [link.as_str()], read)
    }
}

fn read(row: &rusqlite::Row<'_>) -> Result<Placement> {
    decode(row, 1, (parsed(row, 0)?,))
}
