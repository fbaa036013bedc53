"""Sandboxes as pods."""

from controller.settings.section import Section


class KubernetesSettings(Section):
    pass
