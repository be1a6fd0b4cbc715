-- An item's content is either in its row, or is `length` bytes from `start` in its run's output file
-- number `file`.
ALTER TABLE items ADD COLUMN file INTEGER;
ALTER TABLE items ADD COLUMN start INTEGER;
ALTER TABLE items ADD COLUMN length INTEGER;

-- Set on the note that stands for dropped output: how many bytes that had. Format 1 said so in words only.
ALTER TABLE items ADD COLUMN missing INTEGER;
UPDATE items SET missing = CAST(CAST(content AS TEXT) AS INTEGER)
WHERE kind = 'note' AND CAST(content AS TEXT) GLOB '[0-9]* bytes of output are left out here: *';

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
