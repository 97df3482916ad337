"""Runs tool code in a single-use Deno process, behind the OS wall and the gateway."""
