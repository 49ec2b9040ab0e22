"""Stores the plots of large notebooks at fewer pixels, with a small palette. Run it after `nbdev-test --save`."""

import base64
import io
import json
from pathlib import Path

from PIL import Image, ImageOps

LARGE_BYTES, COLOURS = 300_000, 13
SCALE = 0.75  # A full-width plot still fills the column of the site


def shrunk(encoded: str) -> str:
    image, file = Image.open(io.BytesIO(base64.b64decode(encoded))), io.BytesIO()
    if image.mode == "P":
        return encoded
    smaller = ImageOps.scale(image.convert("RGB"), SCALE)
    smaller.quantize(COLOURS, Image.Quantize.FASTOCTREE).save(file, "PNG", optimize=True)
    return base64.b64encode(file.getvalue()).decode()


# Only pages of line and bar charts: photos and heat maps need their colours.
for folder in ("method/gallery", "results"):
    for path in (Path(__file__).parent.parent / "nbs" / folder).glob("*.ipynb"):
        if path.stat().st_size > LARGE_BYTES:
            notebook = json.loads(path.read_text(encoding="utf-8"))
            for output in (output for cell in notebook["cells"] for output in cell.get("outputs", ())):
                if "image/png" in (data := output.get("data", {})):
                    data["image/png"] = shrunk("".join(data["image/png"]))
            path.write_text(json.dumps(notebook, indent=1, ensure_ascii=False) + "\n", encoding="utf-8")
