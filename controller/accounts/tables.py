from sqlalchemy import BigInteger, Column, ForeignKey, LargeBinary, String, Table

from controller.database import metadata

users = Table(
    "users",
    metadata,
    Column("id", String, primary_key=True),
    Column("name", String, nullable=False, unique=True),
    Column("role", String, nullable=False),
    Column("salt", LargeBinary, nullable=False),
    Column("created_at", BigInteger, nullable=False),
)

tokens = Table(
    "tokens",
    metadata,
    Column("digest", String, primary_key=True),
    Column("user_id", ForeignKey("users.id"), nullable=False, index=True),
    # "admin", or "operator" for the first admin's own.
    Column("issued_by", String, nullable=False),
    Column("created_at", BigInteger, nullable=False),
)
