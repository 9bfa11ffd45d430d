"""Test data that is kept beside the checkout, as it may not be redistributed."""

import os
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SHARED = Path(os.environ.get("SPLADE_OS_TEST_DATA") or ROOT.parent / "shared")


def shared(name):
    if not (SHARED / name).exists():
        pytest.skip(f"{name} is not in the test data folder (SPLADE_OS_TEST_DATA)")
    return SHARED / name
