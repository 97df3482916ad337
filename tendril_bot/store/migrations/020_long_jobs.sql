-- The message's turn has started a long job, so it starts again by itself after a restart.
ALTER TABLE inbox ADD COLUMN has_long_job INTEGER NOT NULL DEFAULT 0;
