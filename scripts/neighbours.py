"""Cosine kNN on CIFAR-10, with all the features of some saved runs and with their compact ones.

    python scripts/neighbours.py RUN [RUN ...]

Writes results/features/neighbours.json.
"""

import sys
from pathlib import Path

import torch

import scsf_nb
from scsf_nb.core.records import FORMAT
from scsf_nb.data.inputs import Loaded
from scsf_nb.run.jobs import DataSet, Job
from scsf_nb.run.runs import Run
from scsf_nb.run.storage import write_json
from scsf_nb.runtime.device import versions
from scsf_nb.runtime.store import Store
from scsf_nb.train.features import extract
from scsf_nb.train.probes import Task, knn_labels

cifar10, rows = DataSet("cifar10"), []


def described(run: Run, part: Loaded) -> dict[str, Store]:
    """Stores of all the features of these images, and of the compact ones."""
    runtime, count = run.runtime, len(part.targets)
    widths = run.model.feature_count, len(run.model.compact.bias)
    whole, compact = (Store((count, width), runtime.dtype, runtime.device, runtime.budget) for width in widths)
    for features in extract(run.features, run.model, part.pixels, torch.arange(count), runtime):
        whole.append(features)
        compact.append(run.model.compact(features))
    return {"all": whole, "compact": compact}


for folder in sys.argv[1:]:
    run = scsf_nb.load(folder)
    job = Job(cifar10, run.model.recipe, run.runtime)
    with job.claimed(job.split(), run.model.shape) as images:
        known, scored = described(run, images.train), described(run, images.scored)
        for name, store in known.items():
            task = Task(store, images.train.targets, len(run.classes), run.runtime)
            guesses = torch.cat([knn_labels(task, queries)[0] for queries in scored[name].batches(5000)]).cpu()
            accuracy = int((guesses == images.scored.targets).sum()) / len(guesses)
            about = {"run": run.result["command"], "role": run.result["role"], "features": name}
            rows.append(about | {"count": store.shape[1], "accuracy": accuracy})
            print(rows[-1], flush=True)
    del known, scored, task, store

about = {"command": "python scripts/neighbours.py" + " RUN" * len(sys.argv[1:]), "seed": run.result["seed"]}
about |= {"budget": "full", "hardware": run.runtime.describe(), "versions": versions()}
write_json(Path("results/features/neighbours.json"), {"format": FORMAT, **about, "rows": rows})
