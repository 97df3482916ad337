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

-- A version is immutable, so a grant is bound to its code and declared permissions. The hash guards against a reused id.
CREATE TABLE grants (
    secret_id INTEGER NOT NULL REFERENCES secrets ON DELETE CASCADE,
    version_id INTEGER NOT NULL,
    sha256 TEXT NOT NULL,
    PRIMARY KEY (secret_id, version_id, sha256)
);

CREATE TABLE always_allowed (
    workspace TEXT NOT NULL,
    user TEXT NOT NULL,
    version_id INTEGER NOT NULL,
    sha256 TEXT NOT NULL,
    PRIMARY KEY (workspace, user, version_id, sha256)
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
    cron TEXT,
    timezone TEXT NOT NULL,
    next_at REAL NOT NULL,
    failures INTEGER NOT NULL DEFAULT 0,
    paused INTEGER NOT NULL DEFAULT 0
);

CREATE TABLE tool_state (
    workspace TEXT NOT NULL,
    tool_id INTEGER NOT NULL,
    place TEXT NOT NULL,
    key TEXT NOT NULL,
    value TEXT NOT NULL,
    PRIMARY KEY (workspace, tool_id, place, key)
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
