"""`cdnet audit`"""

import argparse

from cdnet import paths
from cdnet.workflows import audit


def run(arguments: argparse.Namespace) -> None:
    folder = paths.output_folder(arguments.out, "--out")
    print(*audit.run(arguments.data, folder), sep="\n")
    print(f"Report: {folder / 'audit.html'}")
