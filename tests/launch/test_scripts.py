"""The cluster scripts, against stand-ins that record their arguments."""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from cdnet.main import parse

LAUNCH = Path(__file__).parents[2] / "launch"
AWKWARD = 'gs://b/my leaves/it\'s $(x) "葉"'
WORDS = ["--config=pdr2018", f"--config.data.path={AWKWARD}", "--workdir=gs://b/run"]
STAND_IN = f"""#!{sys.executable}
import json, os, sys
name = os.path.basename(sys.argv[0])
record = dict(words=sys.argv[1:], input=sys.stdin.read(), cache=os.environ.get("CDNET_CACHE"))
open(sys.argv[0] + ".json", "w").write(json.dumps(record))
sys.exit(int(os.environ.get(name.upper() + "_EXIT", 0)))
"""


class Cluster:
    def __init__(self, folder):
        self.folder = folder
        for name in ("srun", "scontrol", "gcloud", "kubectl", "worker-python"):
            (folder / name).write_text(STAND_IN)
            (folder / name).chmod(0o755)

    def run(self, *command, **variables):
        environment = {"PATH": f"{self.folder}:{os.environ['PATH']}", "PYTHON": sys.executable}
        return subprocess.run(
            command, env=environment | variables, input="", capture_output=True, text=True
        )

    def call(self, name):
        file = self.folder / f"{name}.json"
        return json.loads(file.read_text()) if file.exists() else None


@pytest.fixture
def cluster(tmp_path):
    return Cluster(tmp_path)


def assert_trains(words):
    arguments = parse(words)
    assert (arguments.command, arguments.distributed, arguments.workdir) == (
        "train",
        True,
        "gs://b/run",
    )
    assert arguments.overrides == {"data.path": AWKWARD}


def test_shellcheck():
    scripts = [
        *LAUNCH.glob("*.sh"),
        *(LAUNCH.parent / name for name in (".ci/run", "tests/wheel.sh")),
    ]
    subprocess.run([Path(sys.executable).with_name("shellcheck"), *scripts], check=True)


@pytest.mark.parametrize("code", [0, 2, 143])
def test_slurm_requeues_only_after_a_stop(cluster, code):
    result = cluster.run(LAUNCH / "slurm.sh", *WORDS, SRUN_EXIT=str(code), SLURM_JOB_ID="77")
    assert result.returncode == code
    words = cluster.call("srun")["words"]
    assert words[:4] == ["--kill-on-bad-exit=0", sys.executable, "-m", "cdnet.main"]
    assert_trains(words[4:])
    assert (cluster.call("scontrol") or {}).get("words") == (
        ["requeue", "77"] if code == 143 else None
    )


def test_tpu_arguments_survive_the_workers_shell(cluster):
    cluster.run(
        LAUNCH / "tpu.sh", "pod", "z", *WORDS, PYTHON="worker-python", WORKER_CACHE="gs://b/c d"
    )
    *words, command = cluster.call("gcloud")["words"]
    assert words == shlex.split("compute tpus tpu-vm ssh pod --zone=z --worker=all")
    cluster.run("bash", "-c", command.removeprefix("--command="))
    assert cluster.call("worker-python")["cache"] == "gs://b/c d"
    assert_trains(cluster.call("worker-python")["words"][2:])
    assert "share no disk" in cluster.run(LAUNCH / "tpu.sh", "pod", "z", WORDS[0]).stderr


def test_kubernetes_manifest(cluster):
    cluster.run(LAUNCH / "kubernetes.sh", "image:1", *WORDS, NODES="3")
    *_, jobset = yaml.safe_load_all(cluster.call("kubectl")["input"])
    job = jobset["spec"]["replicatedJobs"][0]["template"]["spec"]
    (container,) = job["template"]["spec"]["containers"]
    assert (job["parallelism"], job["completions"], container["image"]) == (3, 3, "image:1")
    assert_trains([word.replace("$$", "$") for word in container["args"]])
    assert "vanishes" in cluster.run(LAUNCH / "kubernetes.sh", "image:1", WORDS[0]).stderr


@pytest.mark.parametrize(
    "script, first, program",
    [
        ("slurm.sh", [], "srun"),
        ("tpu.sh", ["pod", "z"], "gcloud"),
        ("kubernetes.sh", ["i"], "kubectl"),
    ],
)
def test_a_dry_run_prints_what_would_run(cluster, script, first, program):
    printed = cluster.run(LAUNCH / script, *first, *WORDS, DRY_RUN="1").stdout
    assert cluster.call(program) is None
    cluster.run(LAUNCH / script, *first, *WORDS)
    real = cluster.call(program)
    if program == "kubectl":
        assert printed == real["input"]
    else:
        (cluster.folder / f"{program}.json").unlink()
        cluster.run("bash", "-c", printed)
        assert cluster.call(program) == real
