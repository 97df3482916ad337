-- A write is entered before it is sent. The record cannot be changed, so its outcome is a later row that `settles` it.
ALTER TABLE audit ADD COLUMN method TEXT NOT NULL DEFAULT '';
ALTER TABLE audit ADD COLUMN target TEXT NOT NULL DEFAULT '';
ALTER TABLE audit ADD COLUMN approver TEXT NOT NULL DEFAULT '';
ALTER TABLE audit ADD COLUMN settles INTEGER;
CREATE INDEX audit_of_outcomes ON audit (settles) WHERE settles IS NOT NULL;

-- The link to the card is copied here, because the record outlasts approvals and their threads.
ALTER TABLE audit ADD COLUMN approval_id INTEGER;
ALTER TABLE audit ADD COLUMN card TEXT NOT NULL DEFAULT '';
ALTER TABLE audit ADD COLUMN is_card_public INTEGER NOT NULL DEFAULT 0;
CREATE INDEX audit_of_cards ON audit (approval_id) WHERE card != '';
