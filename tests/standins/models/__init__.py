"""Scripted models behind each provider's real wire protocol."""
