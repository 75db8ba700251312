"""Running a LightningModule without touching the caller's logs, files or random state."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import pytorch_lightning as pl
import torch
from pytorch_lightning.plugins.environments import LightningEnvironment

from ..runtime import progress


class _Steps:
    """Step numbers in place of a DataLoader: modules index tensors that are already on the device."""

    def __init__(self, count: int, label: str) -> None:
        self.count, self.label = count, label

    def __iter__(self) -> Iterator[int]:
        return progress(range(self.count), self.label)

    def __len__(self) -> int:
        return self.count


@contextmanager
def _quiet() -> Iterator[None]:
    loggers = [logging.getLogger(name) for name in ("pytorch_lightning", "lightning_fabric", "lightning")]
    levels = [logger.level for logger in loggers]
    try:
        for logger in loggers:
            logger.setLevel(logging.ERROR)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="pytorch_lightning|lightning_fabric")
            yield
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)


def train(module: pl.LightningModule, steps: int, device: torch.device, label: str) -> None:
    """Call `module.training_step(step)` up to `steps` times. The module ends on `device`."""
    with _quiet(), torch.enable_grad():
        trainer = pl.Trainer(
            accelerator=device.type,
            devices=[device.index or 0] if device.type == "cuda" else 1,
            max_epochs=1,
            barebones=True,
            # Left to detect a cluster, Lightning would take a job's other tasks for peers of this fit.
            plugins=[LightningEnvironment()],
        )
        try:
            trainer.fit(module, _Steps(steps, label))
        except SystemExit:
            if trainer.interrupted:
                raise KeyboardInterrupt from None
            raise
    module.to(device)
