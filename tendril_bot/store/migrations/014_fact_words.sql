-- A fact's words now come from its text, so that they follow the rules of search.
ALTER TABLE facts DROP COLUMN terms;

-- It is given on every turn in its place, as an instruction.
ALTER TABLE facts ADD COLUMN is_instruction INTEGER NOT NULL DEFAULT 0;
-- The fact that it corrects, or 0.
ALTER TABLE facts ADD COLUMN replaces INTEGER NOT NULL DEFAULT 0;
-- A fact that was deleted or corrected is kept for a while, for Undo.
ALTER TABLE facts ADD COLUMN gone_at REAL;
ALTER TABLE facts ADD COLUMN gone_by TEXT NOT NULL DEFAULT '';
