import sqlite3

import pytest
from hypothesis import HealthCheck, settings

from textknn.common.budget import Budget
from textknn.engine.storage.connection import Connection

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def stock_sqlite(monkeypatch):
    """Debian builds SQLite with lenient settings that would hide faults."""
    connect = Connection.__init__

    def strictly(self, *args, **options):
        connect(self, *args, **options)
        self.sqlite.setlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER, 32_766)
        self.run("PRAGMA secure_delete=OFF")

    monkeypatch.setattr(Connection, "__init__", strictly)
    monkeypatch.delenv("TEXTKNN_DB", raising=False)


@pytest.fixture
def shrink(monkeypatch):
    """Make a few documents behave like millions: many segments, spills, evictions and batches."""

    def apply(postings):
        monkeypatch.setattr(Budget, "segment_postings", postings)
        monkeypatch.setattr(Budget, "batch_bytes", postings // 4)
        monkeypatch.setattr(Budget, "batch_entries", postings * 2)
        monkeypatch.setattr(Budget, "read_cache", postings * 20)
        monkeypatch.setattr("textknn.engine.segments.term_counts._BYTES_PER_LOOKUP", postings)
        monkeypatch.setattr("textknn.engine.segments.term_counts._FEW_TERMS", 4)
        monkeypatch.setattr("textknn.engine.segments.inverted.SMALL_ENTRIES", postings // 4)
        monkeypatch.setattr("textknn.engine.indexing.texts.SMALL_ENTRIES", postings // 8)

    return apply


@pytest.fixture
def small_calibration(monkeypatch):
    """Fit confidence on only 50 texts, which speeds up tests that are not about its quality."""
    monkeypatch.setattr("textknn.engine.vote.calibration.SAMPLE", 50)


def pytest_addoption(parser):
    parser.addoption("--thorough", action="store_true", help="the full counts of kills and faults")


@pytest.fixture
def trials(request):
    """The first of two amounts; under --thorough, the second."""
    return lambda quick, thorough: thorough if request.config.getoption("thorough") else quick
