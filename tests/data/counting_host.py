"""One host of a job, which writes down what it decodes and what it computes features for.

Its arguments are a file for that, `train` or `load`, and the flags of `cdnet train`. With `load`,
it stops once the data is decoded.
"""

import functools
import json
import os
import sys
import time
import zlib
from pathlib import Path

import cdnet
from cdnet import config
from cdnet.data import synthetic
from cdnet.data.photos import decode, packs
from cdnet.inference import features
from cdnet.main import main
from cdnet.runtime import all_hosts
from cdnet.workflows import prepare
from cdnet.workflows.entry import entry_point

report, mode, *words = sys.argv[1:]
done, real_decode = {"decoded": [], "features": []}, decode.decode
packs.PACK_ROWS = 16  # The hosts then exchange rows in several rounds.
synthetic.write = functools.partial(synthetic.write, per_class=6)


def counting_decode(file, size, *rest, **options):
    if os.environ.get("DECODING") == "fails":
        raise MemoryError
    if os.environ.get("DECODING") == "is slow":
        time.sleep(600)
    done["decoded"].append([size, zlib.crc32(file.read())])
    file.seek(0)
    return real_decode(file, size, *rest, **options)


class CountingForward(features.BatchedForward):
    def __call__(self, variables, views, read):
        done["features"] += (views := list(views))
        done["devices"] = self.devices.count
        return super().__call__(variables, views, read)


@entry_point()
def load(name, workdir, settings):
    _, data = prepare.load_data(config.load(name, settings), hosts=all_hosts.group())
    done["pixels"] = {p.name: zlib.crc32(data.cache.read([p.name]).data) for p in data.photos}
    done["findings"] = list(data.findings.lines())


decode.decode, features.BatchedForward = counting_decode, CountingForward
if mode == "load":
    cdnet.train = load
code = main(words)
Path(report).write_text(json.dumps(done))
sys.exit(code)
