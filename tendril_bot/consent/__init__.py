"""What may leave and what may change: origins, the flow rule, cards and the ledger of writes."""
