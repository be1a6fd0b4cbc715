-- The whole schema of format 2. `1_to_2.rs` fills it from a store of format 1.
--
-- Whatever a query needs has a column. The rest of a value is a JSON `record`, whose fields are listed
-- in `src/record_types.rs`. Times in columns are seconds since 1970. A `caller` is `owner`, `thread:ID`,
-- `link:ID` or `client:NAME:FOLDER`.
--
-- A commit writes a page for each index that it touches, and ids are random, so an entry for one is on
-- a page of its own. Hence the partial indexes, and the references by `seq`.

CREATE TABLE settings (
    name  TEXT PRIMARY KEY,
    value ANY NOT NULL
) STRICT, WITHOUT ROWID;

CREATE TABLE projects (
    name   TEXT PRIMARY KEY,
    record TEXT NOT NULL
) STRICT;

-- One label for a machine, whichever way it is linked.
CREATE TABLE peers (
    id           TEXT PRIMARY KEY,
    label        TEXT NOT NULL UNIQUE COLLATE NOCASE,
    last_restore TEXT
) STRICT, WITHOUT ROWID;

CREATE TABLE links (
    peer   TEXT PRIMARY KEY REFERENCES peers,
    record TEXT NOT NULL
) STRICT;

CREATE TABLE grants (
    peer   TEXT PRIMARY KEY REFERENCES peers,
    record TEXT NOT NULL
) STRICT;

-- The links that were given up, until their machines have been told. The record is the link's.
CREATE TABLE revocations (
    peer    TEXT PRIMARY KEY,
    label   TEXT NOT NULL,
    made_at INTEGER NOT NULL,
    record  TEXT NOT NULL
) STRICT;

CREATE TABLE devices (
    name   TEXT PRIMARY KEY COLLATE NOCASE,
    record TEXT NOT NULL
) STRICT;

-- A row without `sent_at` is a task whose end has yet to be sent. One with it is an approval or a
-- question that has been sent.
CREATE TABLE notifications (
    channel TEXT NOT NULL,
    subject TEXT NOT NULL,
    sent_at INTEGER,
    PRIMARY KEY (subject, channel)
) STRICT;
CREATE INDEX notifications_by_state ON notifications (channel, sent_at);

CREATE TABLE invites (
    code_hash  TEXT PRIMARY KEY,
    expires_at INTEGER NOT NULL,
    record     TEXT NOT NULL
) STRICT;

-- The caller's side of the work.

CREATE TABLE tasks (
    seq          INTEGER PRIMARY KEY,
    id           TEXT NOT NULL UNIQUE,
    caller       TEXT NOT NULL,
    parent       TEXT,              -- the caller, if that is a thread
    delegated    INTEGER NOT NULL,
    link         TEXT,
    link_label   TEXT,              -- as it was then, since a task outlives its link
    root_machine TEXT,
    root_thread  TEXT,
    child        TEXT,
    open         INTEGER NOT NULL,
    waiting      INTEGER NOT NULL,  -- for a person
    fetching     INTEGER NOT NULL,  -- its child is done, and its changes are not here yet
    revision     INTEGER NOT NULL,
    folder       TEXT,              -- where its caller worked; format 1 did not record it
    record       TEXT NOT NULL
) STRICT;
CREATE INDEX tasks_by_caller ON tasks (caller);
CREATE INDEX tasks_open_by_parent ON tasks (parent) WHERE open AND parent IS NOT NULL;
CREATE INDEX tasks_open_by_link ON tasks (link) WHERE open AND link IS NOT NULL;
CREATE INDEX tasks_by_child ON tasks (child) WHERE child IS NOT NULL;
CREATE INDEX tasks_by_root ON tasks (root_thread) WHERE root_thread IS NOT NULL;
CREATE INDEX tasks_by_folder ON tasks (folder) WHERE folder IS NOT NULL;
CREATE INDEX tasks_waiting ON tasks (seq) WHERE waiting;
CREATE INDEX tasks_fetching ON tasks (seq) WHERE fetching;

-- Long texts are apart from their tasks, so that a change of state does not write them again.
CREATE TABLE task_summaries (
    task INTEGER PRIMARY KEY REFERENCES tasks ON DELETE CASCADE,
    text TEXT NOT NULL
) STRICT;

CREATE TABLE reports (
    seq    INTEGER PRIMARY KEY,
    task   INTEGER NOT NULL REFERENCES tasks ON DELETE CASCADE,
    record TEXT NOT NULL
) STRICT;
CREATE INDEX reports_by_task ON reports (task);

-- The commands that a link has yet to answer.
CREATE TABLE outbox (
    seq        INTEGER PRIMARY KEY,
    id         TEXT NOT NULL UNIQUE,
    link       TEXT NOT NULL,
    opens_task TEXT,              -- the task that cannot begin without this command
    target     TEXT,              -- the thread or task that it names
    uploading  INTEGER NOT NULL,  -- its files or code have yet to be uploaded
    sent       INTEGER NOT NULL,  -- it may have reached the peer
    queued_at  INTEGER NOT NULL,
    record     TEXT NOT NULL
) STRICT;
CREATE INDEX outbox_by_link ON outbox (link);
CREATE INDEX outbox_uploading ON outbox (link) WHERE uploading;
CREATE INDEX outbox_of_messages ON outbox (opens_task) WHERE target IS NOT NULL;

-- The tasks for which this machine chooses a link, until one has accepted them.
CREATE TABLE placements (
    seq        INTEGER PRIMARY KEY,
    task       TEXT NOT NULL UNIQUE,
    command_id TEXT NOT NULL,
    queue      TEXT,  -- while it is in no outbox: the same for all tasks that fit the same machines
    record     TEXT NOT NULL
) STRICT;
CREATE INDEX placements_waiting ON placements (queue) WHERE queue IS NOT NULL;

CREATE TABLE requests (
    caller     TEXT NOT NULL,
    key        TEXT NOT NULL,
    made_at    INTEGER NOT NULL,
    digest     TEXT NOT NULL,
    command_id TEXT,
    task_id    TEXT,
    thread_id  TEXT,
    delivery   TEXT,
    PRIMARY KEY (caller, key)
) STRICT, WITHOUT ROWID;
CREATE INDEX requests_by_age ON requests (made_at);
CREATE INDEX requests_by_command ON requests (command_id) WHERE command_id IS NOT NULL;

CREATE TABLE inbox (
    seq    INTEGER PRIMARY KEY,
    thread TEXT NOT NULL,
    task   TEXT NOT NULL,
    kind   TEXT NOT NULL,
    state  TEXT NOT NULL,  -- 'due', 'received' or 'parked'
    text   TEXT NOT NULL
) STRICT;
CREATE INDEX inbox_by_thread ON inbox (thread);

-- The side that does the work.

CREATE TABLE threads (
    seq             INTEGER PRIMARY KEY,
    id              TEXT NOT NULL UNIQUE,
    origin          TEXT NOT NULL,  -- the link that it came from, or ''
    activity        TEXT,           -- 'queued', 'running', 'waiting' or 'delegating'; null when it has none
    queue_position  INTEGER,        -- while it is queued
    root_machine    TEXT,           -- the thread at the top of its tree, unless that is itself
    root_thread     TEXT,
    starter_machine TEXT,           -- the thread that delegated or launched it
    starter_thread  TEXT,
    mirror          TEXT,           -- the folder that its worktree's objects are in
    depth           INTEGER NOT NULL,
    lineage         TEXT NOT NULL,  -- three records, from the one that never changes to the one that often does
    facts           TEXT NOT NULL,
    record          TEXT NOT NULL
) STRICT;
CREATE INDEX threads_by_root ON threads (root_thread) WHERE root_thread IS NOT NULL;
CREATE INDEX threads_by_mirror ON threads (mirror) WHERE mirror IS NOT NULL;
CREATE INDEX threads_by_origin ON threads (origin);
CREATE INDEX threads_queued_by_depth ON threads (origin, depth DESC) WHERE activity = 'queued' AND depth > 1;
CREATE INDEX threads_by_activity ON threads (activity, origin, queue_position) WHERE activity IS NOT NULL;

-- An item's content is either in its row, or is `length` bytes from `start` in its run's output file
-- number `file`. The upgrade keeps this table in place, since it can be gigabytes.
CREATE TABLE IF NOT EXISTS items (
    thread   INTEGER NOT NULL,  -- its seq
    position INTEGER NOT NULL,
    run      INTEGER NOT NULL,
    kind     TEXT NOT NULL,
    stderr   INTEGER NOT NULL,
    sender   TEXT,
    content  BLOB NOT NULL,
    file     INTEGER,
    start    INTEGER,
    length   INTEGER,
    missing  INTEGER,           -- on the note that stands for dropped output: how many bytes that had
    at       INTEGER,           -- in milliseconds; format 1 did not record it
    call     INTEGER,           -- on a tool call, and on its result and diff
    failed   INTEGER,
    UNIQUE (thread, position)
) STRICT;

CREATE TABLE output_files (
    thread         INTEGER NOT NULL,  -- its seq
    run            INTEGER NOT NULL,
    number         INTEGER NOT NULL,  -- counted from 0 in each run
    bytes          INTEGER NOT NULL,
    first_position INTEGER NOT NULL,
    last_position  INTEGER NOT NULL,
    written_at     INTEGER NOT NULL,
    PRIMARY KEY (thread, run, number)
) STRICT, WITHOUT ROWID;

CREATE TABLE assignments (
    seq    INTEGER PRIMARY KEY,
    caller TEXT NOT NULL,     -- the id of the machine that has the task
    task   TEXT NOT NULL,
    thread INTEGER NOT NULL,  -- its seq
    open   INTEGER NOT NULL,
    record TEXT NOT NULL,
    UNIQUE (task, caller)
) STRICT;
CREATE INDEX assignments_by_thread ON assignments (thread);
CREATE INDEX assignments_open ON assignments (thread) WHERE open;

CREATE TABLE assignment_summaries (
    assignment INTEGER PRIMARY KEY REFERENCES assignments ON DELETE CASCADE,
    text       TEXT NOT NULL
) STRICT;

-- How a repeated command is recognised. These are never pruned. A command's id begins with its time.
CREATE TABLE receipts (
    peer       TEXT NOT NULL,
    command_id TEXT NOT NULL,
    record     TEXT NOT NULL,
    PRIMARY KEY (peer, command_id)
) STRICT, WITHOUT ROWID;

-- What each peer has to be told. `seq` is its cursor, so no value is ever used twice. A row without
-- a report stands for the task's present state, and only the latest such row is kept. A row is removed
-- when its peer says that it has stored it.
CREATE TABLE events (
    seq    INTEGER PRIMARY KEY AUTOINCREMENT,
    peer   TEXT NOT NULL,
    task   TEXT NOT NULL,
    report TEXT
) STRICT;
CREATE INDEX events_by_peer ON events (peer);
CREATE UNIQUE INDEX events_of_state ON events (task, peer) WHERE report IS NULL;

CREATE TABLE audit (
    seq    INTEGER PRIMARY KEY,
    record TEXT NOT NULL
) STRICT;
