"""Where notifications go."""

from controller.settings.section import Section


class NotificationSettings(Section):
    pass
