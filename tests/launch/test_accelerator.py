import os
import subprocess
import sys

import pytest

from tests.helpers import train_words


@pytest.mark.slow
@pytest.mark.skipif(os.path.exists("/dev/nvidiactl"), reason="this machine has a GPU")
@pytest.mark.parametrize("platforms", ["cuda,cpu", "cuda"])
def test_a_job_that_asks_for_gpus_stops_without_them(platforms, leaves, tmp_path):
    result = subprocess.run(
        [sys.executable, "-m", "cdnet.main", *train_words(leaves, tmp_path / "run")],
        env=os.environ | {"JAX_PLATFORMS": platforms},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 2
    assert "asks for cuda devices" in result.stderr
    assert "Traceback" not in result.stderr
    assert not (tmp_path / "run").exists()
