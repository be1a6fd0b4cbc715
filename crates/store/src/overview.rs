//! Tasks as the owner looks them up: by where they went, whoever their caller is.

use envlink_lifecycle::Task;
use envlink_policy::{EnvironmentId, ThreadId};

use crate::sql::Json;
use crate::tasks::Tasks;
use crate::{Cursor, Result};

impl Tasks<'_> {
    /// The latest task of `child`, on this machine or over `link`.
    pub fn latest_given(
        &self,
        link: Option<&EnvironmentId>,
        child: &ThreadId,
    ) -> Result<Option<Task>> {
        self.0.record(
            "SELECT record FROM tasks INDEXED BY tasks_by_child
             WHERE child = ? AND link IS ? ORDER BY seq DESC LIMIT 1",
            (child.as_str(), link.map(EnvironmentId::as_str)),
        )
    }

    /// Rows of tasks, newest first. Only those hold theirs that are over a link, and have no child or are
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
                     WHERE child = task.child AND link = task.link AND seq > task.seq)), record, 'null')
             FROM tasks AS task WHERE seq < ? ORDER BY seq DESC LIMIT ?",
            (Json(except), before, limit),
        )
    }
}
