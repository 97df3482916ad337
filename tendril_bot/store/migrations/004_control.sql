CREATE TABLE secrets (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    workspace TEXT NOT NULL,
    audience TEXT NOT NULL,
    name TEXT NOT NULL,
    owner TEXT NOT NULL,
    hosts TEXT NOT NULL,
    allow_in_query INTEGER NOT NULL,
    ciphertext BLOB NOT NULL,
    UNIQUE (workspace, audience, name)
);

-- A version is immutable and its id is never reused, so a grant is bound to its code and declared permissions.
CREATE TABLE grants (
    version_id INTEGER NOT NULL REFERENCES versions ON DELETE CASCADE,
    secret_id INTEGER NOT NULL REFERENCES secrets ON DELETE CASCADE,
    PRIMARY KEY (version_id, secret_id)
);

CREATE TABLE always_allowed (
    version_id INTEGER NOT NULL REFERENCES versions ON DELETE CASCADE,
    user TEXT NOT NULL,
    PRIMARY KEY (version_id, user)
);

CREATE TABLE approvals (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    workspace TEXT NOT NULL,
    session TEXT NOT NULL,
    schedule_id INTEGER,
    approval TEXT NOT NULL,
    -- The secrets as they were when the card was shown, as a JSON list of ids.
    secret_ids TEXT NOT NULL,
    state TEXT NOT NULL DEFAULT 'waiting' CHECK (state IN ('waiting', 'approved', 'used', 'denied', 'expired')),
    expires_at REAL NOT NULL
);
CREATE INDEX approvals_waiting ON approvals (expires_at) WHERE state = 'waiting';

CREATE TRIGGER sessions_take_their_approvals AFTER DELETE ON sessions
BEGIN
    DELETE FROM approvals WHERE session = OLD.id;
END;

CREATE TABLE schedules (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    workspace TEXT NOT NULL,
    owner TEXT NOT NULL,
    audience TEXT NOT NULL,
    message TEXT NOT NULL,
    summary TEXT NOT NULL,
    cron TEXT,
    timezone TEXT NOT NULL,
    next_at REAL NOT NULL,
    failures INTEGER NOT NULL DEFAULT 0,
    paused INTEGER NOT NULL DEFAULT 0
);
CREATE UNIQUE INDEX schedules_differ ON schedules (workspace, owner, message, timezone, coalesce(cron, next_at));

CREATE TABLE tool_state (
    tool_id INTEGER NOT NULL REFERENCES tools ON DELETE CASCADE,
    workspace TEXT NOT NULL,
    place TEXT NOT NULL,
    key TEXT NOT NULL,
    value TEXT NOT NULL,
    PRIMARY KEY (tool_id, workspace, place, key)
);

CREATE TABLE usage (
    workspace TEXT NOT NULL,
    day TEXT NOT NULL,
    user TEXT NOT NULL,
    model_calls INTEGER NOT NULL,
    tokens INTEGER NOT NULL,
    dollars REAL,
    PRIMARY KEY (workspace, day, user)
);

CREATE TABLE installations (workspace TEXT PRIMARY KEY, ciphertext BLOB NOT NULL);
