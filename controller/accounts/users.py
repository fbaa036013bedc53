"""Users and their API tokens."""

import hashlib
import re
import secrets

from pydantic import BaseModel
from sqlalchemy import Connection, delete, insert, select

from controller.accounts.actor import OPERATOR, PERMISSIONS, Actor, Role
from controller.accounts.tables import tokens, users
from controller.clock import now
from controller.database import Database, Page, Paging
from controller.errors import Conflict, Invalid, Unauthenticated
from controller.ids import new_id
from controller.signing.salted import new_salt

FIRST_ADMIN = "admin"

_actors = select(users.c.id, users.c.name, users.c.role, users.c.salt)


class User(BaseModel):
    id: str
    name: str
    role: Role


class Accounts:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._names = {OPERATOR.id: OPERATOR.name}

    def ensure_admin(self, token: str | None) -> str | None:
        """Create the first admin if there is none. Returns the token if it had to make one up.

        A configured token replaces the earlier one, which is how an operator gets back in.
        """
        with self._database.write(lock="users") as connection:
            user_id = connection.scalar(select(users.c.id).where(users.c.name == FIRST_ADMIN))
            if user_id and not token:
                return None
            user_id = user_id or _add_user(connection, FIRST_ADMIN, "admin")
            connection.execute(delete(tokens).where(tokens.c.issued_by == "operator"))
            issued = _issue(connection, user_id, "operator", token)
        return None if token else issued

    def create(self, actor: Actor, name: str, role: Role) -> tuple[User, str]:
        """The new user and their first token, which cannot be shown again."""
        actor.require("manage users")
        if not re.fullmatch(r"[^\W_][\w.@+-]{0,63}", name):
            raise Invalid("A user name has 1 to 64 letters, digits and . _ @ + -, and starts with no sign.")
        with self._database.write(lock="users") as connection:
            if name.casefold() in {
                other.casefold() for other in [OPERATOR.name, *connection.scalars(select(users.c.name))]
            }:
                raise Conflict(f"There is already a user named {name}.")
            user_id = _add_user(connection, name, role)
            return User(id=user_id, name=name, role=role), _issue(connection, user_id, "admin")

    def authenticate(self, token: str) -> Actor:
        with self._database.read() as connection:
            row = connection.execute(_actors.join(tokens).where(tokens.c.digest == _digest(token))).first()
        if row is None:
            raise Unauthenticated("This token is not valid. Ask an admin for one, then run `hermetic login`.")
        return Actor(*row)

    def actor(self, user_id: str) -> Actor:
        """For work that runs on a user's behalf."""
        with self._database.read() as connection:
            return Actor(*connection.execute(_actors.where(users.c.id == user_id)).one())

    def page(self, actor: Actor, paging: Paging) -> Page[User]:
        actor.require("manage users")
        with self._database.read() as connection:
            rows = connection.execute(_actors).all()
        return paging.sort((User(id=row.id, name=row.name, role=row.role) for row in rows), lambda u: u.id)

    def name(self, user_id: str) -> str:
        if user_id not in self._names:
            self._names[user_id] = self.actor(user_id).name
        return self._names[user_id]


def is_sole_reviewer(connection: Connection, actor: Actor) -> bool:
    reviewers = select(users.c.id).where(users.c.role.in_(PERMISSIONS["review proposals"])).limit(2)
    return list(connection.scalars(reviewers)) == [actor.id]


def _add_user(connection: Connection, name: str, role: Role) -> str:
    user_id = new_id()
    values = {"id": user_id, "name": name, "role": role, "salt": new_salt(), "created_at": now()}
    connection.execute(insert(users), values)
    return user_id


def _issue(connection: Connection, user_id: str, issued_by: str, token: str | None = None) -> str:
    token = token or f"hmt_{secrets.token_urlsafe(32)}"
    values = {"digest": _digest(token), "user_id": user_id, "issued_by": issued_by, "created_at": now()}
    connection.execute(insert(tokens), values)
    return token


def _digest(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()
