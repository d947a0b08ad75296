"""Fixtures for the tests that run inside with-cluster."""

import os

import pytest

from harness import db


@pytest.fixture
def database():
    """The name of a new database that has the extension."""
    with db.scratch_database("pytest") as name:
        yield name


@pytest.fixture
def connection(database):
    with db.connect(database) as opened:
        yield opened


@pytest.fixture(scope="session")
def server_major():
    with db.connect() as connection:
        return connection.info.server_version // 10000


@pytest.fixture(scope="session")
def soak():
    """True under `make soak`, where a test takes its long form."""
    return bool(os.environ.get("SOAK"))
