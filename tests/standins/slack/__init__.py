"""A strict Slack: Web API, Socket Mode and HTTP delivery, with people to act as."""
