"""What tests do about a real component that is not there."""

import os

import pytest


def missing(reason):
    """Skip on a user's machine; fail in CI, which installs every component."""
    if os.environ.get("CI"):
        pytest.fail(f"CI must provide this component: {reason}", pytrace=False)
    pytest.skip(reason)
