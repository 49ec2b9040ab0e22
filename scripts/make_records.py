"""Remakes the records in results/ that no study makes: all of them, or those whose names start with an argument.

Leave the machine idle meanwhile. Runs are kept in runs/records, so a stopped script carries on where it was.
"""

import multiprocessing
import shutil
import sys
from pathlib import Path

import torch._dynamo  # noqa: F401
import torchvision  # noqa: F401

import scsf_nb.viz.report  # noqa: F401 (slow imports are made once here, rather than in each child)
from scsf_nb.cli import main
from scsf_nb.data.datasets import read_named

RUNS = Path("runs/records")
TEMPERED = "train --data mnist --recipe ff-mlp --goodness tempered_energy"
TEMPERED += " --set temperature=100 split=validation probe=none epochs=2"
THOUSAND = "train --data cifar10 --recipe fast --limit 1000"
TWENTY = "tiny-imagenet-20"  # Its first 20 classes, as a user's folders
RELEASED = "lr_inputs=none probe_lr=0.001 probe_centre=false"

commands = {
    "features/sample-small": "train --data sample --recipe small",
    "features/sample-small-untrained": "train --data sample --recipe small --control untrained",
    "features/sample-small-patches": "train --data sample --recipe small --control patches",
    "features/sample-small-unwhitened": "train --data sample --recipe small --control untrained --set whiten=none",
    "features/sample-fast": "train --data sample --recipe fast",
    "features/sample-fast-untrained": "train --data sample --recipe fast --control untrained",
    "features/sample-fast-patches": "train --data sample --recipe fast --control patches",
    "features/thousand-fast": THOUSAND,
    "features/thousand-fast-untrained": f"{THOUSAND} --control untrained",
    "features/thousand-fast-patches": f"{THOUSAND} --control patches",
    "features/thousand-ff-conv": "train --data cifar10 --recipe ff-conv --limit 1000",
    "features/twenty-fast": f"train --data {TWENTY} --recipe fast",
    "features/twenty-ff-conv": f"train --data {TWENTY} --recipe ff-conv",
    "speed/fast": "train --data cifar10 --recipe fast",
    "released/tempered": f"{TEMPERED} lr_inputs=none",
    "released/tempered-our-rate": TEMPERED,
    "released/cifar10": f"train --data cifar10 --recipe ff-mlp --set {RELEASED}",
    "released/cifar10-frozen": f"probe {RUNS}/released/cifar10 --data cifar10",
    "bench": "bench",
}


def lay_out_twenty_classes() -> None:
    train = read_named("tiny-imagenet").train.source.root / "train"
    for folder in sorted(train.iterdir())[:20]:
        shutil.copytree(folder / "images", Path(TWENTY, folder.name), dirs_exist_ok=True)


def record(name: str) -> None:
    if TWENTY in commands[name]:
        lay_out_twenty_classes()
    target = Path("results", f"{name}.json")
    if name == "bench":
        target.unlink(missing_ok=True)  # A checkout has no receipt for it
    if status := main(
        [*commands[name].split(), "--device", "cpu", "--out", str(target if name == "bench" else RUNS / name)]
    ):
        sys.exit(status)
    if name != "bench":
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(RUNS / name / "result.json", target)


for name in dict.fromkeys(name for prefix in sys.argv[1:] or [""] for name in commands if name.startswith(prefix)):
    print(name, flush=True)
    child = multiprocessing.get_context("fork").Process(target=record, args=(name,))  # Each has its own peak memory
    child.start()
    child.join()
    if child.exitcode:
        sys.exit(child.exitcode)
