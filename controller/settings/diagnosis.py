"""Mending the guidance that each model is given."""

from controller.settings.section import Section


class DiagnosisSettings(Section):
    pass
