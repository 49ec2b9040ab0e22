"""What CIFAR-10 networks keep of an image under three labels. Run make_records.py first, for the released one.

Writes results/released/neutral-label.json: the share of active units, and a new softmax probe's accuracy.
"""

import math
from pathlib import Path
from typing import Any

import torch

import scsf_nb
from scsf_nb.core.records import FORMAT
from scsf_nb.data.inputs import open_data
from scsf_nb.method.preprocess import to_float
from scsf_nb.run.storage import write_json

LIMIT = 10_000
LABELS = {
    "neutral": torch.full((10,), 1 / 10),
    "neutral, at a real label's length": torch.full((10,), 1 / math.sqrt(10)),
    "always the first class": torch.eye(10)[0],
}

data, rows = open_data("cifar10"), []
images = to_float(next(data.train.source.read(torch.arange(500).numpy(), (3, 32, 32))))
runs = {
    "released/cifar10": scsf_nb.load("runs/records/released/cifar10", "cpu"),
    "supervised/cifar10": scsf_nb.fit(data, "ff-mlp", device="cpu", out="runs/records/supervised/cifar10"),
}
for network, run in runs.items():
    for name, slots in LABELS.items():
        label = run.model.pairing.height * slots
        run.model.pairing.enter = lambda x, _, label=label: torch.cat([label.to(x).expand(len(x), -1), x.flatten(1)], 1)
        with torch.no_grad():
            active = [(output > 0).float().mean().item() for output in run.model.outputs(run.model.prepare(images))]
        result: dict[str, Any] = scsf_nb.reprobe(run, data, limit=LIMIT, probe_lr=1e-3, progress=False).result
        rows.append({"network": network, "label": name, "active": active, "accuracy": result["test_accuracy"]})
        print(rows[-1], flush=True)

about = {"command": "python scripts/neutral_label.py", "seed": 0, "budget": f"{LIMIT} training images"}
about |= {key: result[key] for key in ("hardware", "versions")}
write_json(Path("results/released/neutral-label.json"), {"format": FORMAT, **about, "rows": rows})
