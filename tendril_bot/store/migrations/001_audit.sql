CREATE TABLE audit (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    at REAL NOT NULL,
    workspace TEXT NOT NULL,
    actor TEXT NOT NULL,
    action TEXT NOT NULL,
    subject TEXT NOT NULL,
    version INTEGER,
    channel TEXT NOT NULL,
    outcome TEXT NOT NULL,
    hosts TEXT NOT NULL,
    secrets TEXT NOT NULL
);
CREATE INDEX audit_by_time ON audit (workspace, at);

CREATE TRIGGER audit_refuses_updates BEFORE UPDATE ON audit
BEGIN SELECT RAISE(ABORT, 'the audit record is append-only'); END;
CREATE TRIGGER audit_refuses_deletes BEFORE DELETE ON audit
BEGIN SELECT RAISE(ABORT, 'the audit record is append-only'); END;
