//! A transaction, and the way from it to each table.

use crate::assignments::Assignments;
use crate::audit::Audit;
use crate::devices::Devices;
use crate::events::Events;
use crate::history::History;
use crate::inbox::Inbox;
use crate::invites::Invites;
use crate::items::Items;
use crate::notifications::Notifications;
use crate::outbox::Outbox;
use crate::output_files::OutputFiles;
use crate::peers::Peers;
use crate::placements::Placements;
use crate::projects::Projects;
use crate::requests::Requests;
use crate::revocations::Revocations;
use crate::settings::Settings;
use crate::sql::Sql;
use crate::tasks::Tasks;
use crate::threads::Threads;
use crate::{Result, StoreError};

pub struct Tx<'a> {
    sql: &'a Sql,
    pub assignments: Assignments<'a>,
    pub audit: Audit<'a>,
    pub devices: Devices<'a>,
    pub events: Events<'a>,
    pub history: History<'a>,
    pub inbox: Inbox<'a>,
    pub invites: Invites<'a>,
    pub items: Items<'a>,
    pub notifications: Notifications<'a>,
    pub outbox: Outbox<'a>,
    pub output_files: OutputFiles<'a>,
    pub peers: Peers<'a>,
    pub placements: Placements<'a>,
    pub projects: Projects<'a>,
    pub requests: Requests<'a>,
    pub revocations: Revocations<'a>,
    pub settings: Settings<'a>,
    pub tasks: Tasks<'a>,
    pub threads: Threads<'a>,
}

impl<'a> Tx<'a> {
    pub(crate) fn new(sql: &'a Sql) -> Self {
        Self {
            sql,
            assignments: Assignments(sql),
            audit: Audit(sql),
            devices: Devices(sql),
            events: Events(sql),
            history: History(sql),
            inbox: Inbox(sql),
            invites: Invites(sql),
            items: Items(sql),
            notifications: Notifications(sql),
            outbox: Outbox(sql),
            output_files: OutputFiles(sql),
            peers: Peers(sql),
            placements: Placements(sql),
            projects: Projects(sql),
            requests: Requests(sql),
            revocations: Revocations(sql),
            settings: Settings(sql),
            tasks: Tasks(sql),
            threads: Threads(sql),
        }
    }

    /// Runs `work`, and undoes its writes alone if it fails. Savepoints nest.
    pub fn attempt<T, E: From<StoreError>>(
        &self,
        work: impl FnOnce() -> std::result::Result<T, E>,
    ) -> std::result::Result<T, E> {
        self.sql.savepoints.run(self.sql, work)
    }

    /// How many rows have been written since the store was opened.
    pub fn changes(&self) -> u64 {
        self.sql.connection.total_changes()
    }

    /// False before `begin`, and after a failure that made SQLite undo the whole transaction.
    pub fn is_open(&self) -> bool {
        self.sql.is_open()
    }

    pub fn begin(&self) -> Result<()> {
        Ok(self.sql.connection.prepare_cached("BEGIN")?.execute(()).map(drop)?)
    }

    /// Syncs the disk if anything was written. After a failure, call [`Self::roll_back`].
    pub fn commit(&self) -> Result<()> {
        if !self.sql.is_writer {
            self.sql.caches.clear();
        }
        #[cfg(feature = "crash-on-cue")]
        return crate::crash::around(&self.sql.connection, || self.sql.execute("COMMIT", ()));
        #[cfg(not(feature = "crash-on-cue"))]
        self.sql.execute("COMMIT", ())
    }

    /// Undoes the transaction, unless SQLite has done so itself.
    pub fn roll_back(&self) {
        self.sql.savepoints.forget();
        self.sql.caches.clear();
        if self.is_open()
            && let Err(cause) = self.sql.execute("ROLLBACK", ())
        {
            tracing::error!(%cause, "the store could not undo a transaction");
        }
    }
}
