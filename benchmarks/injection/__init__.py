"""AgentDojo's tasks and attacks, replayed through the real bot."""
