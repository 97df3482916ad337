-- Where the content of a thread, a schedule, a version, a fact or a tool's state came from.
CREATE TABLE origins (holder TEXT NOT NULL, origin TEXT NOT NULL, PRIMARY KEY (holder, origin));
ALTER TABLE examples ADD COLUMN origins TEXT NOT NULL DEFAULT '["workspace"]';

-- The links that a thread's runs came across, as JSON. Each says whether it stood on the public web.
CREATE TABLE links (id INTEGER PRIMARY KEY AUTOINCREMENT, session TEXT NOT NULL, links TEXT NOT NULL);
CREATE INDEX links_by_session ON links (session);

-- A version is immutable and its id is never reused, so consent is bound to its code and declared rights.
CREATE TABLE consents (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    workspace TEXT NOT NULL,
    kind TEXT NOT NULL,
    giver TEXT NOT NULL,
    subject TEXT NOT NULL DEFAULT '',
    version_id INTEGER REFERENCES versions ON DELETE CASCADE,
    secret_id INTEGER REFERENCES secrets ON DELETE CASCADE,
    origin TEXT NOT NULL DEFAULT '',
    -- The thread or schedule with which it ends. Without one it holds until it is revoked.
    scope TEXT NOT NULL DEFAULT '',
    approval_id INTEGER NOT NULL DEFAULT 0
);
CREATE UNIQUE INDEX consents_differ
ON consents (scope, workspace, giver, kind, subject, origin, coalesce(version_id, 0), coalesce(secret_id, 0));
CREATE INDEX consents_by_version ON consents (version_id);

CREATE TABLE writes (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    at REAL NOT NULL,
    workspace TEXT NOT NULL,
    session TEXT NOT NULL,
    audience TEXT NOT NULL,
    root TEXT NOT NULL,
    message TEXT NOT NULL,
    asker TEXT NOT NULL,
    tool_id INTEGER NOT NULL,
    tool TEXT NOT NULL,
    call TEXT NOT NULL,
    digest TEXT NOT NULL,
    method TEXT NOT NULL,
    target TEXT NOT NULL,
    approver TEXT NOT NULL,
    approval_id INTEGER NOT NULL,
    outcome TEXT NOT NULL,
    has_ended INTEGER NOT NULL DEFAULT 0,
    -- Its run did not come to a good end, and nobody has been warned of that yet.
    is_open INTEGER NOT NULL DEFAULT 1,
    -- What a run that meets the same write again is told.
    answer BLOB
);
CREATE INDEX writes_by_root ON writes (workspace, root);
CREATE INDEX writes_by_session ON writes (session);
CREATE INDEX writes_open ON writes (asker, tool_id) WHERE is_open = 1 AND outcome IN ('done', 'possibly_done');

INSERT INTO consents (workspace, kind, giver, version_id, secret_id)
SELECT s.workspace, 'grant', s.owner, g.version_id, g.secret_id FROM grants g JOIN secrets s ON s.id = g.secret_id;

INSERT INTO consents (workspace, kind, giver, subject, version_id)
SELECT t.workspace, 'always', a."user", a.family, a.version_id
FROM always_allowed a JOIN versions v ON v.id = a.version_id JOIN tools t ON t.id = v.tool_id;

INSERT INTO consents (workspace, kind, giver, subject, secret_id)
SELECT s.workspace, 'channel', c."user", c.channel, c.secret_id
FROM secret_channels c JOIN secrets s ON s.id = c.secret_id;

INSERT INTO consents (workspace, kind, giver, subject, scope)
SELECT
    s.workspace,
    CASE substr(c.item, 1, 6) WHEN 'reach:' THEN 'named' WHEN 'place:' THEN 'place' ELSE 'write' END,
    s.owner,
    CASE WHEN substr(c.item, 1, 6) IN ('reach:', 'place:') THEN substr(c.item, 7) ELSE c.item END,
    'schedule:' || s.id
FROM standing_consents c JOIN schedules s ON s.id = c.schedule_id
WHERE c.item NOT IN ('confirmed', 'guarded', 'unguarded');

-- Who allowed a host in a thread was not kept, so it carries over only where one person has asked.
INSERT INTO consents (workspace, kind, giver, subject, scope)
SELECT min(i.workspace), CASE h.is_allowed WHEN 1 THEN 'named' ELSE 'denied' END, min(i.asker), h.host, 'thread:' || h.session
FROM thread_hosts h JOIN inbox i ON i.session = h.session
GROUP BY h.session, h.host, h.is_allowed HAVING count(DISTINCT i.asker) = 1;

INSERT INTO writes (
    at, workspace, session, audience, root, message, asker, tool_id, tool, call, digest, method, target, approver,
    approval_id, outcome, has_ended
)
SELECT
    s.active_at, s.workspace, s.id, coalesce(s.audience, ''), d.message_key, d.message_key, d."user", d.tool_id, t.name,
    '', '', t.name, '', d."user", 0, 'possibly_done', 1
FROM doubtful_writes d JOIN sessions s ON s.id = d.session JOIN tools t ON t.id = d.tool_id;

-- Each schedule of a tool gets its own copy of the state that it shared with its channel or DM.
INSERT INTO tool_state (tool_id, workspace, place, key, value)
SELECT t.tool_id, t.workspace, 'schedule:' || s.id, t.key, t.value
FROM tool_state t JOIN schedules s ON s.workspace = t.workspace
WHERE t.place = s.audience OR (
    s.audience = 'workspace' AND substr(t.place, 1, 8) = 'channel:'
    AND replace(s.message, '"channel": "' || substr(t.place, 9) || '"', '') != s.message
);

-- Nobody knows what went into these, so they get the cautious label. What is private to a DM or a channel has its own.
INSERT INTO origins (holder, origin)
SELECT 'thread:' || id, 'workspace' FROM sessions
UNION SELECT 'thread:' || session, 'workspace' FROM guarded_threads
UNION SELECT 'schedule:' || id, audience FROM schedules
UNION SELECT 'schedule:' || schedule_id, 'workspace' FROM standing_consents WHERE item = 'guarded'
UNION SELECT 'fact:' || id, audience FROM facts
UNION SELECT 'state:' || tool_id || ':' || place, CASE WHEN substr(place, 1, 5) = 'user:' THEN place ELSE 'workspace' END
FROM tool_state;

-- Code is known to be clean only if the operator imported it, or its public thread is still there and was not guarded.
INSERT INTO origins (holder, origin)
SELECT 'version:' || v.id, CASE WHEN t.session IS NULL THEN t.audience ELSE 'workspace' END
FROM versions v JOIN tools t ON t.id = v.tool_id
WHERE t.audience != 'provided' AND v.author != 'operator' AND v.session NOT IN (
    SELECT id FROM sessions WHERE audience = 'workspace' AND id NOT IN (SELECT session FROM guarded_threads)
);

DROP TABLE grants_before_guard;
DROP TABLE grants;
DROP TABLE always_allowed;
DROP TABLE secret_channels;
DROP TABLE standing_consents;
DROP TABLE thread_hosts;
DROP TABLE guarded_threads;
DROP TABLE doubtful_writes;

-- What set the value: the key of a schedule's firing, or else the digest of a tool and its arguments.
ALTER TABLE tool_state ADD COLUMN left_by TEXT NOT NULL DEFAULT '';
-- The value before that. In both columns, '' stands for none.
ALTER TABLE tool_state ADD COLUMN previous TEXT NOT NULL DEFAULT '';
