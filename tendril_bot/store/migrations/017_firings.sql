-- What came of each time and event of a schedule. `root` is that of its messages in the inbox.
CREATE TABLE firings (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    schedule_id INTEGER NOT NULL,
    root TEXT NOT NULL,
    -- A second name by which a webhook's delivery is known again.
    alias TEXT,
    state TEXT NOT NULL,
    -- What a replay needs. It is NULL once there is nothing to replay.
    source TEXT,
    -- The thread that has its outcome.
    thread TEXT NOT NULL,
    due REAL NOT NULL,
    -- 1 if its event fired it at once, so that it counts towards the rate caps.
    is_counted INTEGER NOT NULL DEFAULT 0,
    approval_id INTEGER,
    detail TEXT NOT NULL DEFAULT '',
    changed_at REAL NOT NULL,
    UNIQUE (schedule_id, root)
);
CREATE INDEX firings_by_alias ON firings (schedule_id, alias) WHERE alias IS NOT NULL;
CREATE INDEX firings_by_state ON firings (state, schedule_id);
CREATE INDEX firings_by_time ON firings (schedule_id, due);

-- The random end of a webhook's address.
ALTER TABLE schedules ADD COLUMN hook TEXT;
CREATE INDEX schedules_by_hook ON schedules (hook) WHERE hook IS NOT NULL;
-- The time from which `next_at` was counted.
ALTER TABLE schedules ADD COLUMN counted_from REAL NOT NULL DEFAULT 0;
CREATE INDEX schedules_by_count ON schedules (counted_from);
-- Events that came when no more could be held.
ALTER TABLE schedules ADD COLUMN turned_away INTEGER NOT NULL DEFAULT 0;
-- Its owner has been told of a failure, and is not told again before this time.
ALTER TABLE schedules ADD COLUMN failing_until REAL NOT NULL DEFAULT 0;
-- The person who may accept it as their own.
ALTER TABLE schedules ADD COLUMN offered_to TEXT;
-- The ids of the newer versions that its owner was offered.
ALTER TABLE schedules ADD COLUMN newer TEXT NOT NULL DEFAULT '';

-- The deactivated people of whom the admins have been told.
CREATE TABLE departures (workspace TEXT NOT NULL, "user" TEXT NOT NULL, PRIMARY KEY (workspace, "user"));
