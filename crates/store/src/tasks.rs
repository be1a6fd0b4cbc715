//! Tasks: callers' records of the work that they handed out.

use std::sync::Arc;

use envlink_lifecycle::Task;
use envlink_policy::{Caller, EnvironmentId, TaskId, ThreadId};
use rusqlite::Params;

use crate::cache::Row;
use crate::sql::{Json, Sql, parsed, starting_with, to_json};
use crate::{Cursor, Result};

pub struct Tasks<'a>(pub(crate) &'a Sql);

impl Tasks<'_> {
    pub fn get(&self, id: &TaskId) -> Result<Option<Task>> {
        Ok(self.row(id)?.map(|row| row.value.clone()))
    }

    fn row(&self, id: &TaskId) -> Result<Option<Arc<Row<Task>>>> {
        let select = "SELECT seq, record FROM tasks WHERE id = ?";
        self.0.caches.tasks.get(id, self.0, select, [id.as_str()])
    }

    pub fn put(&self, task: &Task) -> Result<()> {
        let record = to_json(task)?;
        let seq = match self.row(&task.id)? {
            Some(earlier) => self.update(&earlier, task, &record).map(|()| earlier.seq)?,
            None => self.insert(task, &record)?,
        };
        let row = Row { seq, bytes: record.len(), value: task.clone() };
        self.0.caches.tasks.keep(task.id.clone(), row);
        Ok(())
    }

    fn insert(&self, task: &Task, record: &str) -> Result<i64> {
        self.0.insert(
            "INSERT INTO tasks VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            (
                task.id.as_str(),
                Json(&task.caller),
                task.caller.thread_id().map(ThreadId::as_str),
                task.is_delegated(),
                task.link.as_ref().map(|peer| peer.environment_id.as_str()),
                task.child_id().map(ThreadId::as_str),
                task.root.as_ref().map(Json),
                task.is_open(),
                task.pending_approval().is_some(),
                record,
            ),
        )
    }

    /// SQLite rewrites the index entries of every column that is set, so only those that differ are.
    fn update(&self, earlier: &Row<Task>, task: &Task, record: &str) -> Result<()> {
        let standing = |task: &Task| (task.is_open(), task.pending_approval().is_some());
        let (seq, (open, waiting)) = (earlier.seq, standing(task));
        if earlier.value.child_id() != task.child_id() {
            let child = task.child_id().map(ThreadId::as_str);
            self.0.write("UPDATE tasks SET child = ? WHERE seq = ?", (child, seq))?;
        }
        if standing(&earlier.value) == (open, waiting) {
            return self.0.write("UPDATE tasks SET record = ? WHERE seq = ?", (record, seq));
        }
        let sql = "UPDATE tasks SET open = ?, waiting = ?, record = ? WHERE seq = ?";
        self.0.write(sql, (open, waiting, record, seq))
    }

    pub fn remove(&self, id: &TaskId) -> Result<()> {
        self.0.caches.tasks.forget(id);
        self.0.write("DELETE FROM tasks WHERE id = ?", [id.as_str()])
    }

    /// Of delegated tasks only.
    pub fn ids_with_prefix(&self, prefix: &str) -> Result<Vec<TaskId>> {
        let sql = "SELECT id FROM tasks WHERE id >= ? AND id < ? AND delegated";
        self.0.rows(sql, starting_with(prefix), |row| parsed(row, 0))
    }

    /// The delegated tasks that wait for a person, and whose id begins so.
    pub fn waiting_with_prefix(&self, prefix: &str) -> Result<Vec<Task>> {
        let sql = "SELECT id FROM tasks WHERE id >= ? AND id < ? AND delegated AND waiting";
        self.select(sql, starting_with(prefix))
    }

    /// The tasks whose ids a query gives.
    fn select(&self, sql: &str, params: impl Params) -> Result<Vec<Task>> {
        let ids = self.0.rows(sql, params, |row| parsed(row, 0))?;
        ids.iter().filter_map(|id| self.get(id).transpose()).collect()
    }

    /// For each child whose id begins so, its tasks, newest first.
    pub fn ids_by_child_prefix(&self, prefix: &str) -> Result<Vec<Vec<TaskId>>> {
        let rows: Vec<((String, Option<String>), TaskId)> = self.0.rows(
            "SELECT child, link, id FROM tasks WHERE child >= ? AND child < ? ORDER BY child, link, seq DESC",
            starting_with(prefix),
            |row| Ok(((row.get(0)?, row.get(1)?), parsed(row, 2)?)),
        )?;
        let children = rows.chunk_by(|one, other| one.0 == other.0);
        Ok(children.map(|tasks| tasks.iter().map(|(_, id)| id.clone()).collect()).collect())
    }

    /// The open tasks of `parent`, oldest first.
    pub fn open_of(&self, parent: &ThreadId) -> Result<Vec<Task>> {
        let sql = "SELECT id FROM tasks WHERE parent = ? AND open ORDER BY seq";
        self.select(sql, [parent.as_str()])
    }

    pub fn count_open_of(&self, parent: &ThreadId) -> Result<usize> {
        self.0.count("SELECT count(*) FROM tasks WHERE parent = ? AND open", [parent.as_str()])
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
        self.0.rows(sql, [link.as_str()], |row| parsed(row, 0))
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
            |row| Ok((parsed(row, 0)?, row.get::<_, f64>(1)? as u64)),
        )
    }

    /// The tasks whose changes have yet to be fetched.
    pub fn landing(&self) -> Result<Vec<TaskId>> {
        let sql = "SELECT id FROM tasks INDEXED BY tasks_open_by_link WHERE open AND record ->> 'landing' NOT NULL";
        self.0.rows(sql, (), |row| parsed(row, 0))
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
