"""Fixtures for the tests that run inside with-cluster."""

import os

import pytest

from harness import db
from harness.server_settings import NO_EXTRA_MEMORY, server_settings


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


@pytest.fixture(scope="module")
def no_extra_memory():
    """Queries spill as soon as they outgrow work_mem's budget."""
    with server_settings(NO_EXTRA_MEMORY):
        yield
