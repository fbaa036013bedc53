"""The public API, from outside. It imports nothing of the server, and fails only with errors fit to show."""

from controller.client.connection import Client, Json, checked_url, route
from controller.client.discovery import connect, find_url
from controller.client.turn import Turn

__all__ = ["Client", "Json", "Turn", "checked_url", "connect", "find_url", "route"]
