-- Most tables hold one Rust value per row, as JSON in `record`. Their other columns repeat the parts
-- of it that queries need, and are written from the same value.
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
    id      TEXT PRIMARY KEY,
    label   TEXT NOT NULL UNIQUE COLLATE NOCASE,
    restore TEXT  -- the latest that has been noticed
) STRICT, WITHOUT ROWID;

CREATE TABLE links (
    peer   TEXT PRIMARY KEY REFERENCES peers,
    record TEXT NOT NULL
) STRICT;

CREATE TABLE grants (
    peer   TEXT PRIMARY KEY REFERENCES peers,
    record TEXT NOT NULL
) STRICT;

CREATE TABLE invites (
    code_hash  TEXT PRIMARY KEY,
    expires_at INTEGER NOT NULL,
    record     TEXT NOT NULL
) STRICT;

-- The caller's side of the work.

CREATE TABLE tasks (
    seq       INTEGER PRIMARY KEY,
    id        TEXT NOT NULL UNIQUE,
    caller    TEXT NOT NULL,
    parent    TEXT,  -- the caller, if that is a thread
    delegated INTEGER NOT NULL,
    link      TEXT,
    child     TEXT,
    root      TEXT,
    open      INTEGER NOT NULL,
    waiting   INTEGER NOT NULL,
    record    TEXT NOT NULL
) STRICT;
CREATE INDEX tasks_by_caller ON tasks (caller);
CREATE INDEX tasks_open_by_parent ON tasks (parent) WHERE open AND parent IS NOT NULL;
CREATE INDEX tasks_open_by_link ON tasks (link) WHERE open;
CREATE INDEX tasks_by_child ON tasks (child) WHERE child IS NOT NULL;
CREATE INDEX tasks_by_root ON tasks (root) WHERE root IS NOT NULL;
CREATE INDEX tasks_waiting ON tasks (seq) WHERE waiting;

CREATE TABLE outbox (
    seq       INTEGER PRIMARY KEY,
    id        TEXT NOT NULL UNIQUE,
    link      TEXT NOT NULL,
    opens     TEXT,              -- the task that cannot begin without this order
    subject   TEXT,              -- the thread or task that it names
    loading   INTEGER NOT NULL,  -- its files or code have yet to be uploaded
    sent      INTEGER NOT NULL,  -- it may have reached the peer
    queued_at INTEGER NOT NULL,
    record    TEXT NOT NULL
) STRICT;
CREATE INDEX outbox_by_link ON outbox (link);
CREATE INDEX outbox_loading ON outbox (link) WHERE loading;
CREATE INDEX outbox_of_messages ON outbox (opens) WHERE subject IS NOT NULL;

CREATE TABLE requests (
    caller   TEXT NOT NULL,
    key      TEXT NOT NULL,
    order_id TEXT,
    made_at  INTEGER NOT NULL,
    record   TEXT NOT NULL,
    PRIMARY KEY (caller, key)
) STRICT, WITHOUT ROWID;
CREATE INDEX requests_by_age ON requests (made_at);
CREATE INDEX requests_by_order ON requests (order_id) WHERE order_id IS NOT NULL;

CREATE TABLE inbox (
    seq      INTEGER PRIMARY KEY,
    thread   TEXT NOT NULL,
    task     TEXT NOT NULL,
    kind     TEXT NOT NULL,
    standing TEXT NOT NULL,
    text     TEXT NOT NULL
) STRICT;
CREATE INDEX inbox_by_thread ON inbox (thread);

-- The side that does the work.

CREATE TABLE threads (
    seq    INTEGER PRIMARY KEY,
    id     TEXT NOT NULL UNIQUE,
    origin TEXT NOT NULL,  -- the link that it came from, or ''
    room   TEXT,           -- 'wants', 'takes', 'asks' or 'yields' while it is not settled
    ticket INTEGER,        -- its place in the queue, while it wants room
    root   TEXT,           -- the thread at the top of its tree, unless that is itself
    mirror TEXT,           -- the folder that its worktree's objects are in
    record TEXT NOT NULL
) STRICT;
CREATE INDEX threads_by_root ON threads (root) WHERE root IS NOT NULL;
CREATE INDEX threads_by_mirror ON threads (mirror) WHERE mirror IS NOT NULL;
CREATE INDEX threads_by_origin ON threads (origin);
CREATE INDEX threads_by_room ON threads (room, origin, ticket) WHERE room IS NOT NULL;

CREATE TABLE items (
    thread   INTEGER NOT NULL,  -- its seq
    position INTEGER NOT NULL,
    run      INTEGER NOT NULL,
    kind     TEXT NOT NULL,
    stderr   INTEGER NOT NULL,
    sender   TEXT,
    content  BLOB NOT NULL,
    UNIQUE (thread, position)
) STRICT;

CREATE TABLE assignments (
    seq    INTEGER PRIMARY KEY,
    caller TEXT NOT NULL,     -- the machine that holds the task
    task   TEXT NOT NULL,
    thread INTEGER NOT NULL,  -- its seq
    open   INTEGER NOT NULL,
    record TEXT NOT NULL,
    UNIQUE (task, caller)
) STRICT;
CREATE INDEX assignments_by_thread ON assignments (thread);
CREATE INDEX assignments_open_by_caller ON assignments (caller) WHERE open;

-- How a repeated order is recognised. These are never pruned. An order's id begins with its time.
CREATE TABLE receipts (
    peer     TEXT NOT NULL,
    order_id TEXT NOT NULL,
    record   TEXT NOT NULL,
    PRIMARY KEY (peer, order_id)
) STRICT, WITHOUT ROWID;

-- What each peer has to be told. `seq` is its cursor, so no value is ever used twice. A row without
-- a report stands for the task's present state, and only the latest such row is kept. A row goes when
-- its peer says that it has stored it.
CREATE TABLE events (
    seq    INTEGER PRIMARY KEY AUTOINCREMENT,
    peer   TEXT NOT NULL,
    task   TEXT NOT NULL,
    report TEXT
) STRICT;
CREATE INDEX events_by_peer ON events (peer);
CREATE UNIQUE INDEX events_of_state ON events (peer, task) WHERE report IS NULL;

CREATE TABLE audit (
    seq    INTEGER PRIMARY KEY,
    record TEXT NOT NULL
) STRICT;
