"""Hermetic beside hermes-agent, both on Docker, against one scripted model that answers at once."""
