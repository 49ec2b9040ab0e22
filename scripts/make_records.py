"""Remakes the CPU records in results/: all of them, or those whose names start with an argument.

Leave the machine idle meanwhile. Runs are kept in runs/records, so a stopped script carries on where it was.
"""

import multiprocessing
import shutil
import sys
from pathlib import Path

import torch._dynamo  # noqa: F401
import torchvision  # noqa: F401

import scsf_nb.report  # noqa: F401 (slow imports are made once here, rather than in each child)
from scsf_nb.cli import main
from scsf_nb.goodness_gallery import PAPER_GOODNESS

RUNS = Path("runs/records")
HELD_OUT_MNIST = "train --data mnist --recipe ff-mlp --set split=validation probe=none"
RELEASED = "lr_inputs=none probe_lr=0.001 probe_centre=false"

commands = {
    "features/cifar10-fast": "train --data cifar10",
    "features/cifar10-fast-untrained": "train --data cifar10 --control untrained",
    "features/cifar10-fast-patches": "train --data cifar10 --control patches",
    "features/sample-small": "train --data sample --recipe small",
    "features/sample-small-untrained": "train --data sample --recipe small --control untrained",
    "features/sample-small-patches": "train --data sample --recipe small --control patches",
    "features/sample-small-unwhitened": "train --data sample --recipe small --control untrained --set whiten=none",
    "paper/cifar10-layer1": "train --data cifar10 --recipe paper-cifar10 --set epochs=0 layers.0.epochs=1 probe=none",
    "scale/tiny-imagenet-10000": "train --data tiny-imagenet --limit 10000",
    "scale/tiny-imagenet": "train --data tiny-imagenet",
    "goodness/untrained": f"{HELD_OUT_MNIST} --control untrained",
    "goodness/released-rate": f"{HELD_OUT_MNIST} epochs=2 lr_inputs=none --goodness tempered_energy",
}
for name in PAPER_GOODNESS:
    commands[f"goodness/384/{name}"] = f"{HELD_OUT_MNIST} width=384 steps=300 --goodness {name}"
    commands[f"goodness/2000/{name}"] = f"{HELD_OUT_MNIST} epochs=2 --goodness {name}"
for data in ("stl10", "cifar10", "mnist", "fashion-mnist"):
    commands[f"supervised/{data}"] = f"train --data {data} --recipe ff-mlp" + " --energy" * (data == "stl10")
    commands[f"supervised/{data}-untrained"] = f"train --data {data} --recipe ff-mlp --control untrained"
commands["released/cifar10"] = f"train --data cifar10 --recipe ff-mlp --set {RELEASED}"
commands["released/cifar10-frozen"] = f"probe {RUNS}/released/cifar10 --data cifar10"
commands["bench"] = "bench"


def record(name: str) -> None:
    target = Path("results", f"{name}.json")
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
