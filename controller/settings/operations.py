"""Logs, metrics, shutting down and how long things are kept."""

from controller.settings.section import Section


class OperationsSettings(Section):
    pass
