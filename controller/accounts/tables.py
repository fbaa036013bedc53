from sqlalchemy import BigInteger, Column, ForeignKey, Index, Integer, LargeBinary, String, Table

from controller.accounts.actor import SYSTEM
from controller.database import metadata

users = Table(
    "users",
    metadata,
    Column("id", String, primary_key=True),
    Column("name", String, nullable=False, unique=True),
    Column("role", String, nullable=False),
    Column("salt", LargeBinary, nullable=False),
    Column("created_at", BigInteger, nullable=False),
    Column("disabled_at", BigInteger),
)

ENABLED = users.c.disabled_at.is_(None)
PEOPLE = users.c.id != SYSTEM.id

tokens = Table(
    "tokens",
    metadata,
    Column("digest", String, primary_key=True),
    Column("user_id", ForeignKey("users.id"), nullable=False, index=True),
    # "admin", or "operator" for the first admin's own.
    Column("issued_by", String, nullable=False),
    Column("created_at", BigInteger, nullable=False),
    Column("id", String, nullable=False, index=True, unique=True),
    Column("name", String, nullable=False, server_default=""),
    Column("expires_at", BigInteger),
    Column("last_used_at", BigInteger),
)

trail = Table(
    "audit",
    metadata,
    Column("id", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
    Column("at", BigInteger, nullable=False),
    Column("actor_id", String, nullable=False),
    Column("actor", String, nullable=False),
    Column("action", String, nullable=False),
    Column("subject", String, nullable=False),
    Column("detail", String, nullable=False),
    Index(None, "action", "subject", "id"),
    sqlite_autoincrement=True,
)
