"""What a sandbox may reach, and the credentials that are added on its way out.

Nothing is resolved before it is allowed, and nothing is sent before the decision is reported. The
address that was checked is the one dialled. A secret travels only over verified TLS, to its own host.
"""

from controller.egress.grants import Grants
from controller.egress.policy import Policy
from controller.egress.proxy import Proxy
from controller.egress.secrets.store import Secrets
from controller.egress.streams import Stream
from controller.egress.visit import Visitor

__all__ = ["Grants", "Policy", "Proxy", "Secrets", "Stream", "Visitor"]
