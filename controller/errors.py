"""Errors, split by who must act. Each message names the cause and says what to do next."""

INTERNAL_ERROR = "Hermetic hit an internal error. An admin can find the cause in the service's log."


class HermeticError(Exception):
    """A failure whose message is fit to show."""


class UserError(HermeticError):
    """The caller, person or model, can put it right."""


class Invalid(UserError):
    """The input is malformed."""


class TooLarge(UserError):
    """The input is past a stated limit."""


class Unauthenticated(UserError):
    """Nobody is signed in."""


class Forbidden(UserError):
    """The caller may see the thing, but not do this to it."""


class NotFound(UserError):
    """It does not exist, or it is someone else's: the caller cannot tell which."""


class Conflict(UserError):
    """The request does not fit the present state."""


class TooMany(UserError):
    """The caller must wait."""

    def __init__(self, message: str, seconds: int = 60) -> None:
        super().__init__(message)
        self.headers = {"Retry-After": str(seconds)}


class OperatorError(HermeticError):
    """Whoever runs the installation must put it right."""


class Unverified(OperatorError):
    """Stored data failed verification, so it is withheld."""
