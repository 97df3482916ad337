"""What a team controls around its tools: secrets, approvals, schedules and budgets."""
