import os
from pathlib import Path

import pytest
from hypothesis import settings

from cdnet import paths
from cdnet.data import synthetic

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CDNET_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def leaves(tmp_path_factory):
    """Four classes of 21 synthetic leaves, less one. Tests that change it copy it first."""
    folder = tmp_path_factory.mktemp("leaves")
    synthetic.write(paths.as_path(folder), per_class=21, size=48)
    next(iter(sorted(folder.glob("*/*.png")))).unlink()
    return folder


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("CDNET_TEST_DATA"):
        pytest.skip("CDNET_TEST_DATA is not set")
    return Path(os.environ["CDNET_TEST_DATA"])
