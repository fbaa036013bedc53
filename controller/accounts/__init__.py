"""Who may act. Tokens are stored only as digests, and every permission is a row of one table."""

from controller.accounts.actor import OPERATOR, Actor, Role
from controller.accounts.users import Accounts, User

__all__ = ["OPERATOR", "Accounts", "Actor", "Role", "User"]
