-- A fact's words now come from its text, so that they follow the rules of search.
ALTER TABLE facts DROP COLUMN terms;
