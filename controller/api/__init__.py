"""The JSON routes. Each names its acting user and hands over to domain code, which makes the decisions."""

from controller.api.app import create_app

__all__ = ["create_app"]
