"""The audit record in Slack, for admins and auditors."""
