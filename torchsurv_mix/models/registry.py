"""The models by name. A model is a module of this package whose `MODEL` is its class."""

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from ..errors import unknown

if TYPE_CHECKING:
    from .common.base import Model

DEFAULT_MODEL = "anova_gp"


def _summary(path: Path) -> str:
    """The first line of a module's docstring, read as text so that listing models imports none."""
    with path.open(encoding="utf-8") as source:
        return source.readline().strip('"\n')


MODELS = {
    path.stem: _summary(path)
    for path in sorted(Path(__file__).parent.glob("*.py"))
    if path.stem not in ("__init__", "registry")
}


def model_class(name: str) -> type["Model"]:
    if not isinstance(name, str) or name not in MODELS:
        raise unknown("model", name, MODELS)
    return import_module(f"{__package__}.{name}").MODEL
