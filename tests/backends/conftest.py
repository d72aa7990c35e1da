import sys

import pytest

from xla_py.backends import registry


@pytest.fixture(autouse=True)
def own_registry(monkeypatch):
    """What a test registers, or a plugin adds to the path, ends with the test."""
    monkeypatch.setattr(registry, "_BACKENDS", dict(registry._BACKENDS))
    monkeypatch.setattr(registry, "_PLATFORMS", dict(registry._PLATFORMS))
    monkeypatch.setattr(sys, "path", list(sys.path))
