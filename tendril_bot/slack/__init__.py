"""The Slack transport. Slack's libraries are used here and nowhere else."""
