"""Hermetic's controller: everything that runs outside a sandbox."""
