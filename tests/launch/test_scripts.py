"""The cluster scripts, against stand-ins that record their arguments."""

import json
import os
import re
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
record["platforms"] = os.environ.get("JAX_PLATFORMS")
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
        environment["HOME"] = str(self.folder)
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


def test_slurm_passes_on_the_cpus_and_requires_the_gpus_of_the_job(cluster):
    cluster.run(LAUNCH / "slurm.sh", *WORDS, SLURM_CPUS_PER_TASK="6", SLURM_GPUS_ON_NODE="4")
    call = cluster.call("srun")
    assert "--cpus-per-task=6" in call["words"][: call["words"].index(sys.executable)]
    assert call["platforms"] == "cuda,cpu"
    cluster.run(LAUNCH / "slurm.sh", *WORDS)
    assert cluster.call("srun")["platforms"] is None


def test_tpu_arguments_survive_the_workers_shell(cluster):
    cluster.run(
        LAUNCH / "tpu.sh", "pod", "z", *WORDS, PYTHON="worker-python", WORKER_CACHE="gs://b/c d"
    )
    *words, command = cluster.call("gcloud")["words"]
    assert words == shlex.split("compute tpus tpu-vm ssh pod --zone=z --worker=all")
    cluster.run("bash", "-c", command.removeprefix("--command="))
    call = cluster.call("worker-python")
    assert (call["cache"], call["platforms"]) == ("gs://b/c d", "tpu,cpu")
    assert_trains(call["words"][2:])
    assert "share no disk" in cluster.run(LAUNCH / "tpu.sh", "pod", "z", WORDS[0]).stderr


def submit(cluster, **variables):
    """Returns the JobSet that kubernetes.sh applies, and the spec of its job."""
    cluster.run(LAUNCH / "kubernetes.sh", "image:1", *WORDS, **variables)
    *_, jobset = yaml.safe_load_all(cluster.call("kubectl")["input"])
    return jobset, jobset["spec"]["replicatedJobs"][0]["template"]["spec"]


def test_kubernetes_manifest(cluster):
    _, job = submit(cluster, NODES="3")
    pod = job["template"]["spec"]
    (container,) = pod["containers"]
    assert (job["parallelism"], job["completions"], container["image"]) == (3, 3, "image:1")
    assert_trains([word.replace("$$", "$") for word in container["args"]])
    assert {"name": "JAX_PLATFORMS", "value": "cuda,cpu"} in container["env"]
    (mount,) = container["volumeMounts"]
    assert mount["mountPath"] == "/dev/shm"
    assert {"name": mount["name"], "emptyDir": {"medium": "Memory"}} in pod["volumes"]

    (container,) = submit(cluster, GPUS="0")[1]["template"]["spec"]["containers"]
    assert {"name": "JAX_PLATFORMS", "value": "cpu"} in container["env"]


def test_each_jobset_has_a_name_of_its_own(cluster):
    names = [submit(cluster, **given)[0]["metadata"]["name"] for given in ({}, {}, {"NAME": "a"})]
    assert names[0] != names[1]
    assert names[2] == "a"


@pytest.mark.parametrize(
    "words, variables, message",
    [
        (WORDS[:1], {}, "vanishes"),
        (WORDS, {"NODES": "0"}, "NODES (0)"),
        (WORDS, {"GPUS": "four"}, "GPUS (four)"),
    ],
)
def test_kubernetes_refuses_a_job_that_cannot_work(cluster, words, variables, message):
    result = cluster.run(LAUNCH / "kubernetes.sh", "image:1", *words, **variables)
    assert (result.returncode, cluster.call("kubectl")) == (2, None)
    assert message in result.stderr


def response(jobset, job, exit_code, condition):
    """Returns what a JobSet does about a failed pod, with the job controller's own messages."""
    reason, message = "BackoffLimitExceeded", "Job has reached the specified backoff limit"
    for index, rule in enumerate(job["podFailurePolicy"]["rules"]):
        if {"type": condition, "status": "True"} in rule.get("onPodConditions", []):
            cause = f"Pod default/p has condition {condition}"
        elif exit_code in rule.get("onExitCodes", {}).get("values", []):
            cause = f"Container cdnet for pod default/p failed with exit code {exit_code}"
        else:
            continue
        assert rule["action"] == "FailJob"
        reason, message = "PodFailurePolicy", f"{cause} matching FailJob rule at index {index}"
        break
    for rule in jobset["spec"]["failurePolicy"]["rules"]:
        if reason in rule["onJobFailureReasons"] and any(
            re.search(pattern, message) for pattern in rule["onJobFailureMessagePatterns"]
        ):
            return rule["action"]
    return "RestartJobSet"


def test_a_mistake_is_not_retried_and_a_preemption_is_not_counted(cluster):
    jobset, job = submit(cluster)
    assert response(jobset, job, 2, None) == "FailJobSet"
    for ending in ((143, None), (137, "DisruptionTarget"), (2, "DisruptionTarget")):
        assert response(jobset, job, *ending) == "RestartJobSetAndIgnoreMaxRestarts"
    for crash in (1, 42, 134, 137):
        assert response(jobset, job, crash, None) == "RestartJobSet"


@pytest.mark.parametrize(
    "script, first, program",
    [
        ("slurm.sh", [], "srun"),
        ("tpu.sh", ["pod", "z"], "gcloud"),
        ("kubernetes.sh", ["i"], "kubectl"),
    ],
)
def test_a_dry_run_prints_what_would_run(cluster, script, first, program):
    printed = cluster.run(LAUNCH / script, *first, *WORDS, DRY_RUN="1", NAME="a").stdout
    assert cluster.call(program) is None
    cluster.run(LAUNCH / script, *first, *WORDS, NAME="a")
    real = cluster.call(program)
    if program == "kubectl":
        assert printed == real["input"]
    else:
        (cluster.folder / f"{program}.json").unlink()
        cluster.run("bash", "-c", printed)
        launch_id = re.compile(r"\d{10}-\d+-\d+")
        assert launch_id.sub("", str(cluster.call(program))) == launch_id.sub("", str(real))
