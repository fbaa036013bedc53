"""Redis carries wake-ups and live text, and may be lost at any moment.

Nothing here raises when Redis is down. The sweeper repeats a lost wake-up, and readers poll SQL.
"""

from controller.bus.connection import connect
from controller.bus.jobs import Jobs, Lane
from controller.bus.live import Live, Notice

__all__ = ["Jobs", "Lane", "Live", "Notice", "connect"]
