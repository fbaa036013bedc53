from sqlalchemy import Column, ForeignKey, String, Table

from controller.database import metadata

sandboxes = Table(
    "sandboxes",
    metadata,
    Column("id", String, primary_key=True),
    # Null once the session is deleted, until the sandbox has been removed too.
    Column("session_id", ForeignKey("sessions.id", ondelete="SET NULL"), unique=True),
)
