"""The public API, from outside. It imports nothing of the server, and fails only with errors fit to show."""

from controller.client.connection import Client, Json, route
from controller.client.discovery import connect, find_url
from controller.client.turn import Turn

__all__ = ["Client", "Json", "Turn", "connect", "find_url", "route"]
