CREATE TABLE sessions (
    id TEXT PRIMARY KEY,
    workspace TEXT NOT NULL,
    channel TEXT NOT NULL,
    thread TEXT NOT NULL,
    audience TEXT,
    active_at REAL NOT NULL
);
CREATE INDEX sessions_by_age ON sessions (active_at);

-- A Strands snapshot. It has its own table so that touching a session does not rewrite it.
CREATE TABLE histories (session TEXT PRIMARY KEY, snapshot TEXT NOT NULL);

-- What happened in a session without the model, kept until its next turn.
CREATE TABLE notes (id INTEGER PRIMARY KEY AUTOINCREMENT, session TEXT NOT NULL, text TEXT NOT NULL);
CREATE INDEX notes_by_session ON notes (session);

CREATE TABLE runs (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    session TEXT NOT NULL,
    call TEXT NOT NULL
);
CREATE INDEX runs_by_session ON runs (session);

CREATE TABLE inbox (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    workspace TEXT NOT NULL,
    channel TEXT NOT NULL,
    thread TEXT NOT NULL,
    session TEXT NOT NULL,
    key TEXT NOT NULL,
    schedule_id INTEGER,
    message TEXT NOT NULL,
    state TEXT NOT NULL DEFAULT 'queued' CHECK (state IN ('queued', 'running', 'done')),
    sent_at REAL NOT NULL,
    done_at REAL,
    answer TEXT,
    -- The transport's id for a half-written answer, so that it can be taken down after a crash.
    partial_answer TEXT,
    UNIQUE (workspace, key)
);
CREATE INDEX inbox_by_session ON inbox (session);
CREATE INDEX inbox_by_channel ON inbox (workspace, channel, done_at);
CREATE INDEX inbox_unfinished ON inbox (sent_at) WHERE state != 'done';

CREATE TRIGGER inbox_touches_session AFTER INSERT ON inbox
BEGIN
    INSERT INTO sessions (id, workspace, channel, thread, active_at)
    VALUES (NEW.session, NEW.workspace, NEW.channel, NEW.thread, strftime('%s', 'now'))
    ON CONFLICT DO UPDATE SET active_at = excluded.active_at;
END;

CREATE TABLE outbox (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    workspace TEXT NOT NULL,
    session TEXT NOT NULL,
    -- Deliveries in one lane go out in order.
    lane TEXT NOT NULL,
    kind TEXT NOT NULL,
    payload TEXT NOT NULL,
    message_id INTEGER,
    approval_id INTEGER,
    -- Where a delivered approval card is, as JSON. Every other row is deleted once delivered.
    place TEXT
);
CREATE INDEX outbox_by_approval ON outbox (approval_id) WHERE approval_id IS NOT NULL;

-- Storing a reply and finishing its message are one write, so a crash leaves neither or both.
CREATE TRIGGER outbox_finishes_message AFTER INSERT ON outbox WHEN NEW.message_id IS NOT NULL
BEGIN
    UPDATE inbox SET state = 'done' WHERE id = NEW.message_id;
END;

-- Who the bot is talking with in a Slack thread, and how far it has read. Times are Slack's message times.
CREATE TABLE threads (
    session TEXT PRIMARY KEY,
    partner TEXT,
    partner_since REAL,
    partner_until REAL,
    heard_at REAL NOT NULL DEFAULT 0,
    read_until TEXT,
    people TEXT NOT NULL DEFAULT '[]'
);

CREATE TRIGGER sessions_take_their_rows AFTER DELETE ON sessions
BEGIN
    DELETE FROM histories WHERE session = OLD.id;
    DELETE FROM notes WHERE session = OLD.id;
    DELETE FROM runs WHERE session = OLD.id;
    DELETE FROM inbox WHERE session = OLD.id;
    DELETE FROM outbox WHERE session = OLD.id;
    DELETE FROM threads WHERE session = OLD.id;
END;
