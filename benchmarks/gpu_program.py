"""Compile training steps for H100s, with no GPU, and count their work. Nothing is timed.

    python benchmarks/gpu_program.py [CONFIG ...] [--gpus 8] [--batch 32] [--hopper]

It needs `jax[cuda13]` beside cdnet. With no config named, it compiles every shipped one.
"""

import argparse
import dataclasses
import math
import re
from typing import NamedTuple

import jax
import ours
from jax.experimental import topologies
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from cdnet import config
from cdnet.models.numerics import NORM_GROUP, Numerics
from cdnet.runtime.devices import COMPILER_OPTIONS

H100 = """
platform_name: "CUDA"
device_description_str: "NVIDIA H100 80GB HBM3"
dnn_version_info { major: 9 minor: 10 }
gpu_device_info {
  cuda_compute_capability { major: 9 }
  core_count: 132  fpus_per_core: 128  clock_rate_ghz: 1.98
  device_memory_size: 84942979072  memory_bandwidth: 3352320000000  l2_cache_size: 52428800
  threads_per_warp: 32  threads_per_block_limit: 1024  threads_per_core_limit: 2048
  registers_per_block_limit: 65536  registers_per_core_limit: 65536
  shared_memory_per_block: 49152  shared_memory_per_block_optin: 232448
  shared_memory_per_core: 233472
  block_dim_limit_x: 2147483647  block_dim_limit_y: 65535  block_dim_limit_z: 65535
}
"""
KERNELS = ("fusion", "custom-call", "copy")
COLLECTIVES = ("all-reduce", "all-gather", "all-to-all", "collective-permute", "reduce-scatter")
VIEWS = ("bitcast", "convert")  # Within a fusion, these read only what their users need.


class Instruction(NamedTuple):
    """One line of a compiled program."""

    operation: str
    size: int  # The bytes of its result.
    operands: list[str]
    text: str


def compile_step(name, gpus, batch, hopper):
    """Returns a config's training step, compiled for this many GPUs of `batch` photos each."""
    jax.devices()  # This loads the CUDA plug-in.
    devices = topologies.get_topology_desc("", "cuda", target_config=H100, topology=f"1x1x{gpus}")
    mesh = Mesh(devices.devices, ("batch",))
    settings = config.load(name, {"train.batch_size": gpus * batch})
    numerics = dataclasses.replace(Numerics.create("bfloat16", NORM_GROUP, "gpu"), hopper=hopper)
    network, step = ours.build(settings, numerics)
    frozen, trainable = network.split(network.shapes())
    inputs = ours.random_batch(settings, step.objective.task)
    if network.cut:
        inputs["inputs"] = jax.eval_shape(network.features, frozen, inputs["inputs"] / 1.0)
    state = jax.eval_shape(step.first_state, {} if network.cut else frozen, trainable)
    state = jax.eval_shape(lambda each: each.packed(), state)

    def placed(tree, *axes):
        sharding = NamedSharding(mesh, PartitionSpec(*axes))
        return jax.tree.map(
            lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding), tree
        )

    lowered = step.lower(
        placed(state), placed(inputs, "batch"), NamedSharding(mesh, PartitionSpec())
    )
    return lowered.compile(COMPILER_OPTIONS["gpu"] | {"xla_gpu_autotune_level": 0})


def parse(program):
    """Returns the instructions of each computation, by their names. The main one is "ENTRY"."""
    computations = {}
    for head, body in re.findall(r"^(ENTRY|%\S+) [^\n]*\{\n(.*?)^\}", program, re.M | re.S):
        lines = re.findall(r"(%\S+) = (.*?) ([\w-]+)\((.*?)\)(,.*)?$", body, re.M)
        computations[head] = {
            name: Instruction(
                operation, size_of(shape), re.findall(r"%[^\s,]+", inside), inside + rest
            )
            for name, shape, operation, inside, rest in lines
        }
    return computations


def size_of(shapes):
    """Returns the bytes of some arrays, without the scratch space that ends a library's results."""
    arrays = re.findall(r"[a-z](\d*)\[([\d,]*)\]", re.sub(r", [su]8\[\d+\]\S*\)$", "", shapes))
    return sum(
        int(bits or 8) // 8 * math.prod(int(side) for side in sides.split(",") if side)
        for bits, sides in arrays
    )


def traffic(kernel, computations):
    """Returns the bytes that a kernel reads and writes. Of a sliced operand, only slices count."""
    reads = [computations["ENTRY"][name].size for name in kernel.operands]
    if kernel.operation != "fusion":
        return kernel.size + sum(reads)
    body = computations[re.search(r"calls=(%[^\s,]+)", kernel.text)[1]]
    *_, root = body.values()
    writes = kernel.size
    if root.operation == "dynamic-update-slice":  # It leaves the rest of its operand in place.
        writes = body[root.operands[1]].size - kernel.size

    def share(name):
        """Returns how much of a value is read."""
        users = {key: user for key, user in body.items() if name in user.operands}
        if not users or any(user.operation not in ("slice", *VIEWS) for user in users.values()):
            return 1
        parts = (
            share(key) if user.operation in VIEWS else user.size / body[name].size
            for key, user in users.items()
        )
        return min(1, sum(parts))

    for name, each in body.items():
        if each.operation == "parameter":
            reads[int(each.text.partition(",")[0])] *= share(name)
    return writes + sum(reads)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("configs", nargs="*", default=list(config.shipped()))
    parser.add_argument("--gpus", type=int, default=8)
    parser.add_argument("--batch", type=int, default=32, help="photos on each GPU")
    parser.add_argument("--hopper", action="store_true", help="with the fused kernels")
    arguments = parser.parse_args()
    jax.config.update("jax_platforms", "cpu")
    print(f"Counts for a step on each of {arguments.gpus} H100s, with jax {jax.__version__}")
    print(f"{'Config':26} Kernels  Collectives  GB moved  At most  GB of scratch")
    for name in arguments.configs:
        compiled = compile_step(name, arguments.gpus, arguments.batch, arguments.hopper)
        computations = parse(compiled.as_text())
        entry = computations["ENTRY"]
        kernels = [
            each
            for each in entry.values()
            if each.operation in KERNELS and '"AllocateBuffer"' not in each.text
        ]
        everything = (each for body in computations.values() for each in body.values())
        collectives = sum(
            each.operation.removesuffix("-start") in COLLECTIVES for each in everything
        )
        moved = sum(traffic(kernel, computations) for kernel in kernels)
        whole = sum(each.size + sum(entry[n].size for n in each.operands) for each in kernels)
        scratch = compiled.memory_analysis().temp_size_in_bytes
        counts = f"{len(kernels):7,} {collectives:12} {moved / 1e9:9.1f} {whole / 1e9:8.1f}"
        print(f"{name:26} {counts} {scratch / 1e9:14.1f}", flush=True)


if __name__ == "__main__":
    main()
