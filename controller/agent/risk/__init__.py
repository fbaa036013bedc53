"""Which commands wait for their owner's approval.

Risky is a short list: recursive deletion, destructive git or SQL, pushing or publishing, and running
downloaded text. A command that is too large or deep to assess, or that does not parse, is risky too.
Only the command's own text is read, so this catches mistakes; the sandbox is what contains an attacker.
"""

from controller.agent.risk.flow import Flow
from controller.agent.risk.text import TOO_COMPLEX, Risky, Text

__all__ = ["assess"]


def assess(command: str) -> str | None:
    """Why the command needs approval, as a phrase that follows "it", or None."""
    try:
        Flow().script(Text(command), Text())
    except Risky as risky:
        return str(risky)
    except RecursionError:
        return TOO_COMPLEX
    return None
