CREATE TABLE tools (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    workspace TEXT NOT NULL,
    audience TEXT NOT NULL,
    name TEXT NOT NULL,
    -- Both are NULL until a version has worked.
    owner TEXT,
    current_version INTEGER,
    disabled INTEGER NOT NULL DEFAULT 0,
    removed_at REAL,
    -- A private tool that was shared gives up its name to this one, and stays for the sake of pinned versions.
    shared_as INTEGER REFERENCES tools (id)
);
CREATE UNIQUE INDEX live_tools ON tools (workspace, name, audience) WHERE removed_at IS NULL AND shared_as IS NULL;
CREATE INDEX tools_by_name ON tools (workspace, name);

CREATE TABLE versions (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    tool_id INTEGER NOT NULL REFERENCES tools (id) ON DELETE CASCADE,
    number INTEGER NOT NULL,
    author TEXT NOT NULL,
    session TEXT NOT NULL,
    created_at REAL NOT NULL,
    status TEXT NOT NULL DEFAULT 'draft' CHECK (status IN ('draft', 'proposed', 'declined', 'released')),
    -- Whether its session uses it in place of the current version.
    on_trial INTEGER NOT NULL DEFAULT 1,
    -- The version that was current before it, which is where a rollback goes.
    replaces INTEGER,
    -- The private version that it is a copy of.
    shared_from INTEGER,
    sha256 TEXT NOT NULL,
    -- Relative to the data folder.
    folder TEXT NOT NULL,
    definition TEXT NOT NULL,
    -- Fields of an imported entry that only an export needs.
    extras TEXT NOT NULL,
    packages TEXT,
    UNIQUE (tool_id, number)
);
CREATE INDEX versions_on_trial ON versions (session) WHERE on_trial;

-- Counted by the audience that a run happened in, so that private runs stay private.
CREATE TABLE health (
    version_id INTEGER NOT NULL REFERENCES versions (id) ON DELETE CASCADE,
    audience TEXT NOT NULL,
    runs INTEGER NOT NULL,
    successes INTEGER NOT NULL,
    failures_in_a_row INTEGER NOT NULL,
    last_used REAL NOT NULL,
    last_error TEXT,
    last_error_at REAL,
    PRIMARY KEY (version_id, audience)
) WITHOUT ROWID;

-- What a version is found by: its summary, its triggers, and requests that it served.
CREATE TABLE phrases (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    version_id INTEGER NOT NULL REFERENCES versions (id) ON DELETE CASCADE,
    audience TEXT NOT NULL,
    learned INTEGER NOT NULL,
    words INTEGER NOT NULL,
    text TEXT NOT NULL
);
CREATE INDEX phrases_by_version ON phrases (version_id, audience);

CREATE VIRTUAL TABLE phrase_index USING fts5 (
    text, content = phrases, content_rowid = id, columnsize = 0, tokenize = 'porter unicode61 remove_diacritics 2'
);

CREATE TABLE vectors (
    phrase_id INTEGER NOT NULL REFERENCES phrases (id) ON DELETE CASCADE,
    model TEXT NOT NULL,
    vector BLOB NOT NULL,
    PRIMARY KEY (phrase_id, model)
);

-- The latest change to each version. A process keeps its search index fresh by reading on from the last id it saw.
CREATE TABLE search_changes (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    workspace TEXT NOT NULL,
    version_id INTEGER NOT NULL UNIQUE
);
CREATE INDEX search_changes_by_workspace ON search_changes (workspace, id);

-- SQLite has no procedures; inserting into this view stands in for one.
CREATE VIEW changed (version_id) AS SELECT NULL WHERE 0;
CREATE TRIGGER note_change INSTEAD OF INSERT ON changed
WHEN EXISTS (SELECT 1 FROM versions WHERE id = NEW.version_id) BEGIN
    DELETE FROM search_changes WHERE version_id = NEW.version_id;
    INSERT INTO search_changes (workspace, version_id)
    SELECT t.workspace, v.id FROM versions v JOIN tools t ON t.id = v.tool_id WHERE v.id = NEW.version_id;
END;

CREATE TRIGGER tool_updated AFTER UPDATE ON tools BEGIN
    INSERT INTO changed SELECT id FROM versions
    WHERE tool_id = NEW.id AND (on_trial OR id IN (OLD.current_version, NEW.current_version));
END;
CREATE TRIGGER tool_deleted BEFORE DELETE ON tools BEGIN
    INSERT INTO changed SELECT id FROM versions WHERE tool_id = OLD.id;
END;
CREATE TRIGGER trial_ended AFTER UPDATE OF on_trial ON versions BEGIN
    INSERT INTO changed VALUES (NEW.id);
END;
CREATE TRIGGER learning_follows_current AFTER UPDATE OF current_version ON tools BEGIN
    UPDATE phrases SET version_id = NEW.current_version WHERE version_id = OLD.current_version AND learned;
END;
CREATE TRIGGER phrase_added AFTER INSERT ON phrases BEGIN
    INSERT INTO phrase_index (rowid, text) VALUES (NEW.id, NEW.text);
    INSERT INTO changed VALUES (NEW.version_id);
END;
CREATE TRIGGER phrase_deleted AFTER DELETE ON phrases BEGIN
    INSERT INTO phrase_index (phrase_index, rowid, text) VALUES ('delete', OLD.id, OLD.text);
    INSERT INTO changed VALUES (OLD.version_id);
END;
CREATE TRIGGER vector_added AFTER INSERT ON vectors BEGIN
    INSERT INTO changed SELECT version_id FROM phrases WHERE id = NEW.phrase_id;
END;
CREATE TRIGGER health_added AFTER INSERT ON health WHEN NEW.failures_in_a_row BEGIN
    INSERT INTO changed VALUES (NEW.version_id);
END;
CREATE TRIGGER health_updated AFTER UPDATE ON health WHEN NEW.failures_in_a_row != OLD.failures_in_a_row BEGIN
    INSERT INTO changed VALUES (NEW.version_id);
END;
CREATE TRIGGER health_deleted AFTER DELETE ON health BEGIN
    INSERT INTO changed VALUES (OLD.version_id);
END;
