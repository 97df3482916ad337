"""Tendril: a Slack agent that writes, keeps and reuses its own tools."""
