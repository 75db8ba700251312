"""The folder that a command writes to."""

import os
from collections.abc import Iterable, Mapping
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Any

import pandas as pd
import yaml

from ..errors import InputError, warn
from ..files import write_file, write_text


class Folder:
    """It is checked before the work starts, and made only when there is something to write.

    `names` are the files that the command always writes. No file is replaced unasked.
    """

    def __init__(self, settings: dict[str, Any], command: str, names: list[str]) -> None:
        if not isinstance(settings["overwrite"], bool):
            raise InputError(f"'overwrite' must be true or false, not {settings['overwrite']!r}.")
        self.settings, self.command, self.names = settings, command, names
        stem = f"{command}-{datetime.now():%Y%m%d-%H%M%S}"
        fresh = (Path("checkpoints", stem + (f"-{number}" if number else "")) for number in count())
        self.fresh = (path for path in fresh if not path.exists())
        self.path = next(self.fresh) if settings["out"] is None else Path(settings["out"]).expanduser()
        self.opened = False
        self._check()

    def _check(self) -> None:
        nearest = next(path for path in (self.path, *self.path.absolute().parents) if os.path.exists(path))
        if not nearest.is_dir() or not os.access(nearest, os.W_OK):
            raise InputError(f"Cannot write to {self.path}: {nearest} is not a writable folder. Choose another 'out'.")
        earlier = [name for name in self.names if os.path.exists(self.path / name)]
        if earlier and not self.settings["overwrite"]:
            raise InputError(f"{self.path / earlier[0]} exists. Choose another 'out', or add overwrite=true.")

    def open(self, names: Iterable[str] = ()) -> None:
        """Settle where the results go, now that the files' names are known."""
        if self.opened:
            return
        self.opened, self.names = True, sorted({*self.names, *names})
        # Another run may have taken the folder while this one worked. Neither's results may be lost.
        if not self.settings["overwrite"] and any(os.path.exists(self.path / name) for name in self.names):
            taken, self.path = self.path, next(self.fresh)
            warn(f"{taken} holds files of the same names, so the results are in {self.path}.")

    def file(self, name: str) -> Path:
        self.open()
        return self.path / name

    def write_files(self, files: Mapping[str, pd.DataFrame | bytes]) -> None:
        """Write `files`, and remove those of the run that this one replaces which it did not make again."""
        self.open(files)
        written = [write_file(self.file(name), content).name for name, content in files.items()]
        index = self.file(f".{self.command}-tables")
        earlier = index.read_text(encoding="utf-8").split() if index.exists() and self.settings["overwrite"] else []
        for path in self.path.iterdir():
            if path.name in earlier and path.name not in written:
                path.unlink()
        write_text(index, "\n".join(written))

    def write_config(self, name: str = "config.yaml", **resolved: Any) -> None:
        settings = self.settings | resolved | {"out": None, "overwrite": False}
        write_text(self.file(name), yaml.safe_dump(settings, sort_keys=False, allow_unicode=True))
