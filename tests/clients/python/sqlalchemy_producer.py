"""Usage: sqlalchemy_producer.py POSTGRES_URL migrate|insert|compare|compare-filtered

Creates the outbox table, inserts an event, or prints what Alembic would change.
"""

import sys
from collections.abc import Mapping
from datetime import datetime
from uuid import UUID, uuid4

from alembic.autogenerate import produce_migrations, render_python_code
from alembic.migration import MigrationContext
from sqlalchemy import DateTime, create_engine, func, make_url
from sqlalchemy.dialects.postgresql import JSONB
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column


class Base(DeclarativeBase):
    pass


class OutboxEvent(Base):
    __tablename__ = "outbox"

    id: Mapped[UUID] = mapped_column(primary_key=True, default=uuid4)
    aggregate_type: Mapped[str]
    aggregate_id: Mapped[str]
    event_type: Mapped[str]
    payload: Mapped[dict[str, object]] = mapped_column(JSONB)
    headers: Mapped[dict[str, str] | None] = mapped_column(JSONB)
    created_at: Mapped[datetime] = mapped_column(
        DateTime(timezone=True), server_default=func.now()
    )


def include_name(name: str | None, kind: str, parents: Mapping[str, object]) -> bool:
    return not (kind == "schema" and name == "outbox_relay")


url, action = sys.argv[1:]
engine = create_engine(make_url(url).set(drivername="postgresql+psycopg"))
with Session(engine) as session, session.begin():
    if action == "migrate":
        Base.metadata.create_all(session.connection())
    elif action == "insert":
        session.add(
            OutboxEvent(
                aggregate_type="order",
                aggregate_id="42",
                event_type="placed",
                payload={"total": 1999},
                headers=None,
            )
        )
    else:
        options = {
            "include_schemas": True,
            "include_name": include_name if action == "compare-filtered" else None,
        }
        context = MigrationContext.configure(session.connection(), opts=options)
        changes = produce_migrations(context, Base.metadata).upgrade_ops
        assert changes is not None
        print(render_python_code(changes))
