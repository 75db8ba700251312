"""The models by name. A model is a module of this package whose `MODEL` is its class."""

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from ..errors import InputError, unknown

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


_registered: dict[str, type["Model"]] = {}


def register_model(name: str, model: type["Model"]) -> None:
    """Let `fit` and `compare` find a `Model` subclass of your own by name. Its docstring is its summary."""
    from .common.base import Model

    if not (isinstance(model, type) and issubclass(model, Model) and hasattr(model, "kind")):
        raise InputError(f"Expected a subclass of Model that declares its 'kind' of draws, not {model!r}.")
    if not isinstance(name, str) or not name.isidentifier() or (name in MODELS and name not in _registered):
        raise InputError(f"A model's name must be a word that is not yet taken, not {name!r}.")
    _registered[name], MODELS[name] = model, (model.__doc__ or name).strip().splitlines()[0]


def model_class(name: str) -> type["Model"]:
    if not isinstance(name, str) or name not in MODELS:
        raise unknown("model", name, MODELS)
    return _registered.get(name) or import_module(f"{__package__}.{name}").MODEL
