"""Changes, for a while, settings that only a reload can change."""

from collections.abc import Iterator
from contextlib import contextmanager

from psycopg.sql import SQL, Identifier, Literal

from harness import db
from harness.cluster import wait_until

# Without the cluster's pool of memory, a query spills as soon as it outgrows its own budget.
NO_EXTRA_MEMORY: db.Settings = {"split_exec.extra_memory": 0}


def reload(admin: db.Connection) -> None:
    """The postmaster reloads before it signals the backends, so new connections are current too."""
    load_time = "SELECT pg_conf_load_time()"
    before = db.scalar(admin, load_time)
    admin.execute("SELECT pg_reload_conf()")
    wait_until(lambda: db.scalar(admin, load_time) != before, "the server has reloaded")


@contextmanager
def server_settings(settings: db.Settings) -> Iterator[None]:
    """Connects anew to reset them, since the block may have restarted the server."""
    changed = []
    try:
        with db.connect() as admin:
            for name, value in settings.items():
                change = SQL("ALTER SYSTEM SET {} = {}")
                admin.execute(change.format(Identifier(name), Literal(str(value))))
                changed.append(name)
            reload(admin)
        yield
    finally:
        with db.connect() as admin:
            for name in changed:
                admin.execute(SQL("ALTER SYSTEM RESET {}").format(Identifier(name)))
            reload(admin)
