//! Tasks: callers' records of the work that they handed out.

use envlink_lifecycle::Task;
use envlink_policy::{Caller, EnvironmentId, TaskId, ThreadId};

use crate::sql::{Json, Sql, starting_with};
use crate::{Cursor, Result};

pub struct Tasks<'a>(pub(crate) Sql<'a>);

impl Tasks<'_> {
    pub fn get(&self, id: &TaskId) -> Result<Option<Task>> {
        self.0.record("SELECT record FROM tasks WHERE id = ?", [id.as_str()])
    }

    pub fn put(&self, task: &Task) -> Result<()> {
        self.0.write(
            "INSERT INTO tasks VALUES (NULL, ?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9)
             ON CONFLICT (id) DO UPDATE SET child = ?5, open = ?7, waiting = ?8, record = ?9",
            (
                task.id.as_str(),
                Json(&task.caller),
                task.is_delegated(),
                task.link.as_ref().map(|peer| peer.environment_id.as_str()),
                task.child_id().map(ThreadId::as_str),
                task.root.as_ref().map(Json),
                task.is_open(),
                task.pending_approval().is_some(),
                Json(task),
            ),
        )
    }

    pub fn remove(&self, id: &TaskId) -> Result<()> {
        self.0.write("DELETE FROM tasks WHERE id = ?", [id.as_str()])
    }

    /// A few of the delegated tasks whose id begins so: enough to tell one from several.
    pub fn with_prefix(&self, prefix: &str) -> Result<Vec<Task>> {
        self.0.records(
            "SELECT record FROM tasks WHERE id >= ? AND id < ? AND delegated LIMIT 16",
            starting_with(prefix),
        )
    }

    /// The latest task of each of a few children whose id begins so.
    pub fn with_child_prefix(&self, prefix: &str) -> Result<Vec<Task>> {
        self.0.records(
            "SELECT record FROM tasks WHERE seq IN
             (SELECT max(seq) FROM tasks WHERE child >= ? AND child < ? GROUP BY child, link LIMIT 16)",
            starting_with(prefix),
        )
    }

    /// The open tasks of `caller`, oldest first.
    pub fn open_of(&self, caller: &Caller) -> Result<Vec<Task>> {
        self.0.records(
            "SELECT record FROM tasks INDEXED BY tasks_open_by_caller
             WHERE caller = ? AND open ORDER BY seq",
            [Json(caller)],
        )
    }

    pub fn count_open_of(&self, caller: &Caller) -> Result<usize> {
        let sql =
            "SELECT count(*) FROM tasks INDEXED BY tasks_open_by_caller WHERE caller = ? AND open";
        self.0.count(sql, [Json(caller)])
    }

    /// The latest task that `caller` delegated to `child`, on this machine or over `link`.
    pub fn latest_for(
        &self,
        caller: &Caller,
        link: Option<&EnvironmentId>,
        child: &ThreadId,
    ) -> Result<Option<Task>> {
        self.0.record(
            "SELECT record FROM tasks INDEXED BY tasks_by_child
             WHERE child = ? AND caller = ? AND link IS ? AND delegated ORDER BY seq DESC LIMIT 1",
            (child.as_str(), Json(caller), link.map(EnvironmentId::as_str)),
        )
    }

    /// The latest task of each child that `caller` has delegated to.
    pub fn children_of(&self, caller: &Caller) -> Result<Vec<Task>> {
        self.0.records(
            "SELECT record FROM tasks WHERE seq IN
             (SELECT max(seq) FROM tasks WHERE caller = ? AND delegated
              GROUP BY link, CASE WHEN open THEN id ELSE child END)",
            [Json(caller)],
        )
    }

    pub fn open_on(&self, link: &EnvironmentId) -> Result<Vec<TaskId>> {
        let sql = "SELECT id FROM tasks WHERE link = ? AND open";
        self.0.rows(sql, [link.as_str()], |row| crate::sql::parsed(row, 0))
    }

    /// The tasks that `link` may have and has not been heard to end, each with its state's revision.
    /// A message that was to join a task may have opened one that is known only to the outbox.
    pub fn awaited_on(&self, link: &EnvironmentId) -> Result<Vec<(TaskId, u64)>> {
        self.0.rows(
            "SELECT id, record ->> '$.state.revision' FROM tasks
             WHERE link = ?1 AND open AND record ->> 'landing' IS NULL
             UNION ALL SELECT opens, 0 FROM outbox WHERE link = ?1 AND sent AND opens NOT NULL
                 AND NOT EXISTS (SELECT 1 FROM tasks WHERE tasks.id = opens)",
            [link.as_str()],
            |row| Ok((crate::sql::parsed(row, 0)?, row.get::<_, f64>(1)? as u64)),
        )
    }

    /// The tasks whose changes have yet to be fetched.
    pub fn landing(&self) -> Result<Vec<TaskId>> {
        let sql = "SELECT id FROM tasks INDEXED BY tasks_open_by_link WHERE open AND record ->> 'landing' NOT NULL";
        self.0.rows(sql, (), |row| crate::sql::parsed(row, 0))
    }

    pub fn count_open_on(&self, link: &EnvironmentId) -> Result<usize> {
        self.0.count("SELECT count(*) FROM tasks WHERE link = ? AND open", [link.as_str()])
    }

    /// The tasks over links that wait for a person.
    pub fn waiting_elsewhere(&self) -> Result<Vec<Task>> {
        self.0.records("SELECT record FROM tasks WHERE waiting AND link NOT NULL ORDER BY seq", ())
    }

    /// Delegated tasks, newest first: those of `caller`, or everyone's.
    pub fn page(
        &self,
        caller: Option<&Caller>,
        before: Cursor,
        limit: u32,
    ) -> Result<Vec<(Cursor, Task)>> {
        match caller {
            Some(caller) => self.0.page(
                "SELECT seq, record FROM tasks WHERE caller = ? AND seq < ? AND delegated
                 ORDER BY seq DESC LIMIT ?",
                (Json(caller), before, limit),
            ),
            None => self.0.page(
                "SELECT seq, record FROM tasks WHERE seq < ? AND delegated ORDER BY seq DESC LIMIT ?",
                (before, limit),
            ),
        }
    }
}
