//! A transaction, and the way from it to each table.

use envlink_policy::Error;
use rusqlite::Connection;

use crate::Result;
use crate::assignments::Assignments;
use crate::audit::Audit;
use crate::events::Events;
use crate::history::History;
use crate::inbox::Inbox;
use crate::invites::Invites;
use crate::items::Items;
use crate::outbox::Outbox;
use crate::peers::Peers;
use crate::projects::Projects;
use crate::requests::Requests;
use crate::settings::Settings;
use crate::sql::Sql;
use crate::tasks::Tasks;
use crate::threads::Threads;

pub struct Tx<'a> {
    sql: Sql<'a>,
    pub assignments: Assignments<'a>,
    pub audit: Audit<'a>,
    pub events: Events<'a>,
    pub history: History<'a>,
    pub inbox: Inbox<'a>,
    pub invites: Invites<'a>,
    pub items: Items<'a>,
    pub outbox: Outbox<'a>,
    pub peers: Peers<'a>,
    pub projects: Projects<'a>,
    pub requests: Requests<'a>,
    pub settings: Settings<'a>,
    pub tasks: Tasks<'a>,
    pub threads: Threads<'a>,
}

impl<'a> Tx<'a> {
    pub(crate) fn new(connection: &'a Connection) -> Self {
        let sql = Sql(connection);
        Self {
            sql,
            assignments: Assignments(sql),
            audit: Audit(sql),
            events: Events(sql),
            history: History(sql),
            inbox: Inbox(sql),
            invites: Invites(sql),
            items: Items(sql),
            outbox: Outbox(sql),
            peers: Peers(sql),
            projects: Projects(sql),
            requests: Requests(sql),
            settings: Settings(sql),
            tasks: Tasks(sql),
            threads: Threads(sql),
        }
    }

    /// Runs `work`, and undoes its writes alone if it fails. Attempts nest.
    pub fn attempt<T>(
        &self,
        work: impl FnOnce() -> std::result::Result<T, Error>,
    ) -> std::result::Result<T, Error> {
        self.sql.write("SAVEPOINT attempt", ())?;
        let outcome = work();
        if outcome.is_err() && !self.is_open() {
            return outcome;
        }
        if outcome.is_err() {
            self.sql.write("ROLLBACK TO attempt", ())?;
        }
        self.sql.write("RELEASE attempt", ())?;
        outcome
    }

    /// How many rows have been written since the store was opened.
    pub fn changes(&self) -> u64 {
        self.sql.0.total_changes()
    }

    pub(crate) fn is_open(&self) -> bool {
        !self.sql.0.is_autocommit()
    }

    pub(crate) fn begin(&self) -> Result<()> {
        Ok(self.sql.0.prepare_cached("BEGIN")?.execute(()).map(drop)?)
    }

    #[cfg(not(feature = "crash-on-cue"))]
    pub(crate) fn commit(&self) -> Result<()> {
        self.sql.write("COMMIT", ())
    }

    #[cfg(feature = "crash-on-cue")]
    pub(crate) fn commit(&self) -> Result<()> {
        crate::crash::around(self.sql.0, || self.sql.write("COMMIT", ()))
    }

    /// Undoes the transaction, if one is still open.
    pub(crate) fn roll_back(&self) {
        if self.is_open()
            && let Err(cause) = self.sql.write("ROLLBACK", ())
        {
            tracing::error!(%cause, "the store could not undo a transaction");
        }
    }
}
