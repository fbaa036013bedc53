"""How people sign in."""

from controller.settings.section import Section


class SignInSettings(Section):
    pass
