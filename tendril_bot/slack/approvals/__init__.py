"""Approval cards in Slack: what people see, and what their clicks do."""
