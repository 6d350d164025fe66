"""Compare each leaf's severity on a sheet of six with its severity alone.

The sheets are made by pasting the photos of a folder, which must have one size, into two rows.
"""

import argparse
import random
import time
from pathlib import Path

import numpy as np
from PIL import Image

import cdnet

ROWS, COLUMNS = 2, 3


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a lesion model that knows leaves")
    parser.add_argument("photos", type=Path, help="a folder of photos with one leaf each")
    parser.add_argument("--sheets", type=int, default=25)
    parser.add_argument("--enlarge", type=float, default=1, help="resize each sheet by this factor")
    arguments = parser.parse_args()
    model, files = cdnet.load(arguments.model), sorted(arguments.photos.iterdir())
    alone = [answer.severity_percent for answer in model.predict(files)]
    order = []
    for seed in range(-(-arguments.sheets * ROWS * COLUMNS // len(files))):
        order += random.Random(seed).sample(range(len(files)), len(files))

    errors, surplus, seconds = [], 0, []
    for chosen in np.reshape(order[: arguments.sheets * ROWS * COLUMNS], (-1, ROWS, COLUMNS)):
        rows = [np.hstack([Image.open(files[n]).convert("RGB") for n in row]) for row in chosen]
        sheet = Image.fromarray(np.vstack(rows))
        sheet = sheet.resize([round(side * arguments.enlarge) for side in sheet.size])
        started = time.perf_counter()
        (answer,) = model.predict(sheet, per_leaf=True)
        seconds.append(time.perf_counter() - started)
        # If several leaves have their centres in one photo's place, the largest counts.
        by_place = {
            (int(leaf.centre[1] * ROWS), int(leaf.centre[0] * COLUMNS)): leaf
            for leaf in sorted(answer.leaves, key=lambda leaf: leaf.leaf_pixels)
        }
        errors += [abs(leaf.severity_percent - alone[chosen[at]]) for at, leaf in by_place.items()]
        surplus += len(answer.leaves) - len(by_place)
    print(
        f"Found {len(errors)} of {arguments.sheets * ROWS * COLUMNS} leaves, and {surplus} more. "
        f"Within 0.5 points: {np.sum(np.less_equal(errors, 0.5))}; mean {np.mean(errors):.2f}, "
        f"largest {max(errors):.2f}. A sheet takes {np.median(seconds):.1f} s."
    )


if __name__ == "__main__":
    main()
