"""Forward-Forward learning. Each name loads on first use, so that importing the package is instant."""

__version__ = "0.2.0"

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .comparison import compare as compare
    from .errors import InputError as InputError
    from .explorer_goodness import explore_goodness as explore_goodness
    from .explorer_neighbours import explore_neighbours as explore_neighbours
    from .explorer_pairs import explore_pairs as explore_pairs
    from .explorer_results import explore_results as explore_results
    from .fitting import fit as fit
    from .fitting import reprobe as reprobe
    from .goodness_gallery import register_goodness as register_goodness
    from .layers import register_layer as register_layer
    from .notebooks import reproduce as reproduce
    from .report import write_report as write_report
    from .runs import Run as Run
    from .runs import load as load

_HOMES = {
    "InputError": "errors",
    "Run": "runs",
    "compare": "comparison",
    "explore_goodness": "explorer_goodness",
    "explore_neighbours": "explorer_neighbours",
    "explore_pairs": "explorer_pairs",
    "explore_results": "explorer_results",
    "fit": "fitting",
    "load": "runs",
    "register_goodness": "goodness_gallery",
    "register_layer": "layers",
    "reprobe": "fitting",
    "reproduce": "notebooks",
    "write_report": "report",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_HOMES[name]}", __name__), name)


def __dir__() -> list[str]:
    return [*_HOMES, "__version__"]
