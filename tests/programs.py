"""Finding the real programs that tests drive, such as a browser or a mail server."""

import os
import shutil

import pytest

# Debian puts servers in folders that are not on an ordinary user's PATH.
_SEARCH_PATH = os.pathsep.join([*os.get_exec_path(), "/usr/sbin", "/usr/local/sbin"])


def unavailable(reason):
    """Skip this test. Under CI=true it fails instead, because .ci/run installs everything."""
    if os.environ.get("CI") == "true":
        pytest.fail(f"{reason}, and CI must run every test", pytrace=False)
    pytest.skip(reason)


def program(*names):
    """The path of a program that has one of these names. Call it in a test or a fixture."""
    for name in names:
        if path := shutil.which(name, path=_SEARCH_PATH):
            return path
    return unavailable(f"{names[0]} is not installed")
