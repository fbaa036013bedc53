"""A session is an append-only log of hash-chained events, and a pure fold of it decides the next step.

One worker at a time holds a session's lease and appends. Everyone else posts to its inbox.
"""
