"""The `hermetic` command. Only the commands that run the service import it, and only when they run.

All output passes through `output`, so that nobody else's text can drive the terminal.
"""
