"""The small real data sets that ship with the package. examples/README.md credits them."""

from pathlib import Path

import pandas as pd

from ..errors import unknown

FOLDER = Path(__file__).with_name("examples")


def example_path(name: str) -> Path:
    paths = {path.stem: path for path in sorted(FOLDER.glob("*.csv"))}
    if name not in paths:
        raise unknown("example", name, paths)
    return paths[name]


def example(name: str) -> pd.DataFrame:
    """One of 'flchain', 'mgus2', 'pbc', 'pbc2' and 'veteran'."""
    return pd.read_csv(example_path(name))
