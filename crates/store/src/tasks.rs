//! Tasks: callers' records of the work that they handed out.

use std::sync::Arc;

use envlink_lifecycle::{Report, Task};
use envlink_policy::{Caller, EnvironmentId, PeerRef, TaskId, ThreadId, ThreadRef};
use rusqlite::Params;

use crate::record::{Json, decode, encode};
use crate::sql::cache::Row;
use crate::sql::{
    Sql, caller, caller_column, optional, parsed, signed, size, starting_with, thread_columns,
    unsigned,
};
use crate::{Cursor, Result};

pub struct Tasks<'a>(pub(crate) &'a Sql);

const OPEN: &str = "SELECT link, count(*) FROM tasks WHERE open AND link IS NOT NULL GROUP BY link";

/// A query for what [`Tasks::read`] takes.
macro_rules! select_tasks {
    ($rest:literal) => {
        concat!(
            "SELECT seq, id, caller, link, link_label, root_machine, root_thread, record, text, folder
             FROM tasks LEFT JOIN task_summaries ON task = seq ",
            $rest
        )
    };
}
pub(crate) use select_tasks;

impl Tasks<'_> {
    pub fn get(&self, id: &TaskId) -> Result<Option<Task>> {
        Ok(self.row(id)?.map(|row| row.value.clone()))
    }

    fn row(&self, id: &TaskId) -> Result<Option<Arc<Row<Task>>>> {
        let load =
            || self.0.row(select_tasks!("WHERE id = ?"), [id.as_str()], |row| self.read(row));
        self.0.caches.tasks.get(self.0, id, load)
    }

    fn read(&self, row: &rusqlite::Row<'_>) -> Result<Row<Task>> {
        let seq = row.get(0)?;
        let link = optional(row, 3)?.zip(optional(row, 4)?);
        let link = link.map(|(environment_id, label)| PeerRef { environment_id, label });
        let root = optional(row, 5)?.zip(optional(row, 6)?);
        let root = root.map(|(environment_id, thread_id)| ThreadRef { environment_id, thread_id });
        let sql = "SELECT record FROM reports WHERE task = ? ORDER BY seq";
        let reports = self.0.rows(sql, [seq], |report| decode(report, 0, ()))?;
        let mut task: Task = decode(
            row,
            7,
            (
                parsed(row, 1)?,
                caller(row, 2)?,
                link,
                root,
                reports,
                row.get::<_, Option<String>>(9)?.map(Into::into),
            ),
        )?;
        task.final_state.as_deref_mut().unwrap_or(&mut task.state).summary = row.get(8)?;
        Ok(Row { seq, bytes: size(row, 7..8)? + text_bytes(&task), value: task })
    }

    /// Writes only the parts that have changed. A task's caller, relation, folder and root never do.
    pub fn put(&self, task: &Task) -> Result<()> {
        let earlier = self.row(&task.id)?;
        let before = earlier.as_ref().map(|row| &row.value);
        if before == Some(task) {
            return Ok(());
        }
        let record = encode(task)?;
        let seq = match &earlier {
            Some(earlier) => self.update(earlier, task, &record).map(|()| earlier.seq)?,
            None => self.insert(task, &record)?,
        };
        match summary(task) {
            same if same == before.and_then(summary) => {}
            Some(text) => self
                .0
                .write("REPLACE INTO task_summaries (task, text) VALUES (?, ?)", (seq, text))?,
            None => self.0.write("DELETE FROM task_summaries WHERE task = ?", [seq])?,
        }
        self.put_reports(seq, before.map_or(&[], Task::reports), task.reports())?;
        before.inspect(|before| self.count(before, before.is_open(), false));
        self.count(task, false, task.is_open());
        let row = Row { seq, bytes: record.len() + text_bytes(task), value: task.clone() };
        self.0.caches.tasks.keep(task.id.clone(), row);
        Ok(())
    }

    fn insert(&self, task: &Task, record: &str) -> Result<i64> {
        let ((link, label), root) = (link_columns(task), thread_columns(task.root.as_ref()));
        let (child, open, waiting, fetching) = indexed(task);
        self.0.insert(
            "INSERT INTO tasks (id, caller, parent, delegated, link, link_label, root_machine, root_thread,
                                child, open, waiting, fetching, revision, folder, record)
             VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            rusqlite::params![
                task.id.as_str(), caller_column(&task.caller)?, task.caller.thread_id().map(ThreadId::as_str),
                task.is_delegated(), link, label, root.0, root.1, child, open, waiting, fetching,
                signed(task.state.revision), task.folder.as_ref().map(|folder| folder.to_string_lossy()), record, ],
        )
    }

    /// SQLite rewrites the index entries of every column that is set, so only those that differ are.
    fn update(&self, earlier: &Row<Task>, task: &Task, record: &str) -> Result<()> {
        let (seq, revision) = (earlier.seq, signed(task.state.revision));
        let (before, (child, open, waiting, fetching)) = (indexed(&earlier.value), indexed(task));
        if earlier.value.link != task.link {
            let (link, label) = link_columns(task);
            self.0.write(
                "UPDATE tasks SET link = ?, link_label = ? WHERE seq = ?",
                (link, label, seq),
            )?;
        }
        if before.0 != child {
            self.0.write("UPDATE tasks SET child = ? WHERE seq = ?", (child, seq))?;
        }
        if before == (before.0, open, waiting, fetching) {
            let sql = "UPDATE tasks SET revision = ?, record = ? WHERE seq = ?";
            return self.0.write(sql, (revision, record, seq));
        }
        let sql = "UPDATE tasks SET open = ?, waiting = ?, fetching = ?, revision = ?, record = ? WHERE seq = ?";
        self.0.write(sql, (open, waiting, fetching, revision, record, seq))
    }

    /// Reports leave at the front of the list and join at its end. Those between are not written again.
    fn put_reports(&self, task: i64, before: &[Report], now: &[Report]) -> Result<()> {
        let gone =
            (0..before.len()).take_while(|first| !now.starts_with(&before[*first..])).count();
        for _ in 0..gone {
            self.0.write(
                "DELETE FROM reports WHERE seq = (SELECT min(seq) FROM reports WHERE task = ?)",
                [task],
            )?;
        }
        let sql = "INSERT INTO reports (task, record) VALUES (?, ?)";
        now[before.len() - gone..]
            .iter()
            .try_for_each(|report| self.0.write(sql, (task, Json(report))))
    }

    fn count(&self, task: &Task, was_open: bool, is_open: bool) {
        if let Some(peer) = &task.link {
            self.0.caches.counts.update(OPEN, peer.environment_id.as_str(), was_open, is_open);
        }
    }

    pub fn remove(&self, id: &TaskId) -> Result<()> {
        let Some(row) = self.row(id)? else { return Ok(()) };
        self.0.write("DELETE FROM tasks WHERE seq = ?", [row.seq])?;
        self.count(&row.value, row.value.is_open(), false);
        self.0.caches.tasks.forget(id);
        Ok(())
    }

    /// Of delegated tasks only.
    pub fn ids_with_prefix(&self, prefix: &str) -> Result<Vec<TaskId>> {
        let sql = "SELECT id FROM tasks WHERE id >= ? AND id < ? AND delegated";
        self.0.rows(sql, starting_with(prefix), |row| parsed(row, 0))
    }

    /// The delegated tasks that wait for a person, and whose id starts with `prefix`.
    pub fn waiting_with_prefix(&self, prefix: &str) -> Result<Vec<Task>> {
        let sql = "SELECT id FROM tasks WHERE id >= ? AND id < ? AND delegated AND waiting";
        self.select(sql, starting_with(prefix))
    }

    /// The tasks whose ids a query gives.
    fn select(&self, sql: &str, params: impl Params) -> Result<Vec<Task>> {
        let ids = self.0.rows(sql, params, |row| parsed(row, 0))?;
        ids.iter().filter_map(|id| self.get(id).transpose()).collect()
    }

    /// For each child whose id starts with `prefix`, its tasks, newest first.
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

    /// Whether any task went to a machine with this label, whether or not that is still linked.
    pub fn any_went_to(&self, label: &str) -> Result<bool> {
        let sql = "SELECT EXISTS (SELECT 1 FROM tasks WHERE link_label = ? COLLATE NOCASE)";
        Ok(self.0.count(sql, [label])? > 0)
    }

    /// The latest task that `caller` delegated to `child`, on this machine or over `link`.
    pub fn latest_for(
        &self,
        caller: &Caller,
        link: Option<&EnvironmentId>,
        child: &ThreadId,
    ) -> Result<Option<Task>> {
        let sql = "SELECT id FROM tasks INDEXED BY tasks_by_child
                   WHERE child = ? AND caller = ? AND link IS ? AND delegated ORDER BY seq DESC LIMIT 1";
        let params = (child.as_str(), caller_column(caller)?, link.map(EnvironmentId::as_str));
        Ok(self.select(sql, params)?.pop())
    }

    /// The latest task of `child`, on this machine or over `link`, whoever its caller is.
    pub fn latest_given(
        &self,
        link: Option<&EnvironmentId>,
        child: &ThreadId,
    ) -> Result<Option<Task>> {
        let sql = "SELECT id FROM tasks INDEXED BY tasks_by_child WHERE child = ? AND link IS ? ORDER BY seq DESC LIMIT 1";
        Ok(self.select(sql, (child.as_str(), link.map(EnvironmentId::as_str)))?.pop())
    }

    /// The latest task that `caller` delegated from `folder`.
    pub fn latest_in(&self, caller: &Caller, folder: &std::path::Path) -> Result<Option<TaskId>> {
        let sql = "SELECT id FROM tasks INDEXED BY tasks_by_folder
               WHERE folder = ? AND caller = ? AND delegated ORDER BY seq DESC LIMIT 1";
        self.0.row(sql, (folder.to_string_lossy(), caller_column(caller)?), |row| parsed(row, 0))
    }

    /// All the tasks of `child`, on this machine or over `link`, oldest first.
    pub fn given_to(&self, link: Option<&EnvironmentId>, child: &ThreadId) -> Result<Vec<Task>> {
        let sql = "SELECT id FROM tasks INDEXED BY tasks_by_child WHERE child = ? AND link IS ? ORDER BY seq";
        self.select(sql, (child.as_str(), link.map(EnvironmentId::as_str)))
    }

    /// All that `caller` has delegated or launched, oldest first.
    pub fn made_by(&self, caller: &Caller) -> Result<Vec<Task>> {
        self.select("SELECT id FROM tasks WHERE caller = ? ORDER BY seq", [caller_column(caller)?])
    }

    /// The latest task of each child that `caller` has delegated to.
    pub fn children_of(&self, caller: &Caller) -> Result<Vec<Task>> {
        self.select(
            "SELECT id FROM tasks WHERE seq IN
             (SELECT max(seq) FROM tasks WHERE caller = ? AND delegated
              GROUP BY link, CASE WHEN open THEN id ELSE child END)",
            [caller_column(caller)?],
        )
    }

    pub fn open_on(&self, link: &EnvironmentId) -> Result<Vec<TaskId>> {
        let sql = "SELECT id FROM tasks WHERE link = ? AND open";
        self.0.rows(sql, [link.as_str()], |row| parsed(row, 0))
    }

    /// The tasks that `link` may have and has not reported as ended, each with its state's revision.
    /// A message that was to join a task may have opened one that is known only to the outbox.
    pub fn awaited_on(&self, link: &EnvironmentId) -> Result<Vec<(TaskId, u64)>> {
        self.0.rows(
            "SELECT id, revision FROM tasks WHERE link = ?1 AND open AND NOT fetching
             UNION ALL SELECT opens_task, 0 FROM outbox WHERE link = ?1 AND sent AND opens_task NOT NULL
                 AND NOT EXISTS (SELECT 1 FROM tasks WHERE tasks.id = opens_task)",
            [link.as_str()],
            |row| Ok((parsed(row, 0)?, unsigned(row, 1)?)),
        )
    }

    /// The tasks whose changes have yet to be fetched.
    pub fn fetching(&self) -> Result<Vec<TaskId>> {
        self.0.rows("SELECT id FROM tasks INDEXED BY tasks_fetching WHERE fetching", (), |row| {
            parsed(row, 0)
        })
    }

    pub fn count_open_on(&self, link: &EnvironmentId) -> Result<usize> {
        Ok(self.0.caches.counts.of(self.0, OPEN, link.as_str())? as usize)
    }

    /// The tasks that wait for a person, oldest first.
    pub fn waiting(&self) -> Result<Vec<Task>> {
        self.select("SELECT id FROM tasks WHERE waiting ORDER BY seq", ())
    }

    /// Those of them that are over links.
    pub fn waiting_elsewhere(&self) -> Result<Vec<Task>> {
        self.select("SELECT id FROM tasks WHERE waiting AND link NOT NULL ORDER BY seq", ())
    }

    /// Delegated tasks, newest first: those of `caller`, or everyone's.
    pub fn page(
        &self,
        caller: Option<&Caller>,
        before: Cursor,
        limit: u32,
    ) -> Result<Vec<(Cursor, Task)>> {
        match caller {
            Some(caller) => self.page_of(
                select_tasks!(
                    "WHERE caller = ? AND seq < ? AND delegated ORDER BY seq DESC LIMIT ?"
                ),
                (caller_column(caller)?, before, limit),
            ),
            None => self.page_of(
                select_tasks!("WHERE seq < ? AND delegated ORDER BY seq DESC LIMIT ?"),
                (before, limit),
            ),
        }
    }

    /// Every row, newest first. A row comes with its task only if that is over a link, and has no child or is
    /// the latest of a child on a machine that is not in `except`.
    pub fn page_remote(
        &self,
        except: &[EnvironmentId],
        before: Cursor,
        limit: u32,
    ) -> Result<Vec<(Cursor, Option<Task>)>> {
        self.0.page(
            "SELECT seq, iif(link NOT NULL AND (
                 child IS NULL OR link NOT IN (SELECT value FROM json_each(?)) AND NOT EXISTS (
                     SELECT 1 FROM tasks INDEXED BY tasks_by_child
                     WHERE child = task.child AND link = task.link AND seq > task.seq)), id, NULL)
             FROM tasks AS task WHERE seq < ? ORDER BY seq DESC LIMIT ?",
            (Json(&except.to_vec()), before, limit),
            |row| {
                let found = optional(row, 1)?.map(|id| self.row(&id)).transpose()?.flatten();
                Ok(found.map_or((None, 0), |row| (Some(row.value.clone()), row.bytes)))
            },
        )
    }

    pub(crate) fn page_of(&self, sql: &str, params: impl Params) -> Result<Vec<(Cursor, Task)>> {
        self.0.page(sql, params, |row| self.read(row).map(|row| (row.value, row.bytes)))
    }
}

fn link_columns(task: &Task) -> (Option<&str>, Option<&str>) {
    task.link.as_ref().map(|peer| (peer.environment_id.as_str(), peer.label.as_str())).unzip()
}

/// The columns `child`, `open`, `waiting` and `fetching`.
fn indexed(task: &Task) -> (Option<&str>, bool, bool, bool) {
    let child = task.child_id().map(ThreadId::as_str);
    (child, task.is_open(), task.is_waiting(), task.is_fetching())
}

/// While its changes are being fetched, a task's summary is in the final state that it has yet to take.
fn summary(task: &Task) -> Option<&str> {
    task.final_state.as_deref().unwrap_or(&task.state).summary.as_deref()
}

fn text_bytes(task: &Task) -> usize {
    task.reports().iter().map(|report| &*report.text).chain(summary(task)).map(str::len).sum()
}
