-- Fills the tables of format 2 from those of format 1, which have been renamed to `old_*`.
-- `convert` and `caller_text` are functions of `1_to_2.rs`.

INSERT INTO settings (name, value)
SELECT iif(name = 'witness', 'restore_marker', name), iif(name = 'restored_at', convert(value, 'at'), value)
FROM old_settings;

INSERT INTO projects (name, record)
SELECT name, json_remove(convert(record, 'registration'), '$.name') FROM old_projects;

INSERT INTO peers (id, label, last_restore) SELECT id, label, convert(restore, '') FROM old_peers;

INSERT INTO links (peer, record) SELECT peer, json_remove(convert(record, 'link_record'), '$.peer') FROM old_links;

INSERT INTO grants (peer, record) SELECT peer, json_remove(convert(record, 'grant_record'), '$.peer') FROM old_grants;

INSERT INTO invites (code_hash, expires_at, record)
SELECT code_hash, expires_at, json_remove(convert(record, 'invite'), '$.code_hash') FROM old_invites ORDER BY rowid;

INSERT INTO tasks (seq, id, caller, parent, delegated, link, link_label, root_machine, root_thread, child, open,
                   waiting, fetching, revision, record)
SELECT seq, id, caller_text(caller), parent, delegated, link, record ->> '$.link.label', root ->> 'environmentId',
       root ->> 'threadId', child, open, waiting, record ->> 'landing' NOT NULL,
       CAST(record ->> '$.state.revision' AS INTEGER),
       json_remove(convert(record, 'task'), '$.id', '$.caller', '$.link', '$.root', '$.reports', '$.state.summary',
                   '$.final_state.summary')
FROM old_tasks;

INSERT INTO task_summaries (task, text)
SELECT seq, coalesce(record ->> '$.landing.summary', record ->> '$.state.summary') AS summary
FROM old_tasks WHERE summary NOT NULL;

INSERT INTO reports (task, record)
SELECT seq, convert(report.value, '') FROM old_tasks CROSS JOIN json_each(record, '$.reports') AS report;

INSERT INTO outbox (seq, id, link, opens_task, target, uploading, sent, queued_at, record)
SELECT seq, id, link, opens, subject, loading, sent, queued_at, json_remove(convert(record, ''), '$.id')
FROM old_outbox;

INSERT INTO requests (caller, key, made_at, digest, command_id, task_id, thread_id, delivery)
SELECT caller_text(caller), key, made_at, record ->> 'digest', order_id, record ->> 'taskId', record ->> 'threadId',
       record ->> 'delivery'
FROM old_requests;

INSERT INTO inbox (seq, thread, task, kind, state, text) SELECT seq, thread, task, kind, standing, text FROM old_inbox;

INSERT INTO threads (seq, id, origin, activity, queue_position, root_machine, root_thread, starter_machine,
                     starter_thread, mirror, depth, lineage, facts, record)
SELECT seq, id, origin,
       CASE room WHEN 'wants' THEN 'queued' WHEN 'takes' THEN 'running' WHEN 'asks' THEN 'waiting'
                 WHEN 'yields' THEN 'delegating' END,
       ticket, root ->> 'environmentId', root ->> 'threadId', starter ->> 'environmentId', starter ->> 'threadId', mirror,
       coalesce(record ->> '$.facts.lineage.depth', 1),
       json_remove(convert(record -> '$.facts.lineage', ''), '$.link_origin'),
       json_remove(convert(record -> 'facts', 'facts'), '$.id', '$.lineage'),
       json_remove(convert(record, 'thread_record'), '$.facts')
FROM (SELECT *, coalesce(record ->> '$.facts.lineage.delegatedFrom', record ->> '$.facts.lineage.launchedBy') AS starter
      FROM old_threads);

-- Format 1 gave the size of a gap in words only.
UPDATE items SET missing = CAST(CAST(content AS TEXT) AS INTEGER)
WHERE kind = 'note' AND CAST(content AS TEXT) GLOB '[0-9]* bytes of output are left out here: *';

INSERT INTO assignments (seq, caller, task, thread, open, record)
SELECT seq, caller, task, thread, open,
       json_remove(convert(record, 'assignment'), '$.from', '$.task_id', '$.thread_id', '$.state.summary')
FROM old_assignments;

INSERT INTO assignment_summaries (assignment, text)
SELECT seq, record ->> '$.state.summary' AS summary FROM old_assignments WHERE summary NOT NULL;

INSERT INTO receipts (peer, command_id, record) SELECT peer, order_id, convert(record, 'answer') FROM old_receipts;

-- The highest cursor ever given out has to survive, whether or not its event has.
UPDATE sqlite_sequence SET name = 'events' WHERE name = 'old_events';
INSERT INTO events (seq, peer, task, report) SELECT seq, peer, task, convert(report, '') FROM old_events;

INSERT INTO audit (seq, record) SELECT seq, convert(record, '') FROM old_audit;
