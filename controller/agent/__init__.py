"""The agent: a loop that reads a session's log, takes the next step, and records it before moving on."""
