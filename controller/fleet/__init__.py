"""Which sandbox is whose. A sandbox serves one session only, and goes when that session does."""

from controller.fleet.fleet import Fleet

__all__ = ["Fleet"]
