-- A thumbs-down on an answer, for each tool that the answer rests on.
CREATE TABLE votes (
    version_id INTEGER NOT NULL REFERENCES versions (id) ON DELETE CASCADE,
    -- A hash of the answer and the voter.
    key TEXT NOT NULL,
    -- 0 once it has been taken back.
    is_down INTEGER NOT NULL,
    PRIMARY KEY (version_id, key)
);

-- What slack.ask has asked.
CREATE TABLE questions (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    -- The same however often its request is retried.
    key TEXT NOT NULL UNIQUE,
    session TEXT NOT NULL,
    question TEXT NOT NULL,
    -- NULL once it is closed.
    closes_at REAL
);
CREATE INDEX questions_by_session ON questions (session);
CREATE INDEX open_questions ON questions (closes_at) WHERE closes_at IS NOT NULL;

CREATE TABLE respondents (
    question_id INTEGER NOT NULL REFERENCES questions (id) ON DELETE CASCADE,
    "user" TEXT NOT NULL,
    -- The row in `posts` that says where their copy of the question landed.
    post TEXT NOT NULL,
    PRIMARY KEY (question_id, "user")
);
CREATE INDEX respondents_by_user ON respondents ("user");

CREATE TABLE replies (
    question_id INTEGER NOT NULL REFERENCES questions (id) ON DELETE CASCADE,
    ts TEXT NOT NULL,
    "user" TEXT NOT NULL,
    text TEXT NOT NULL,
    PRIMARY KEY (question_id, ts, "user")
);
