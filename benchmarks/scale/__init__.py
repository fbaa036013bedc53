"""A whole team at once, each session in its own container, and a revocation that must reach them all."""
