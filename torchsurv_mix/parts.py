"""Torch modules that can be written down as plain data and rebuilt from it."""

from inspect import signature
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from .errors import InputError

EVERY_DRAW = slice(None)


class Part(nn.Module):
    """A fitted module whose constructor arguments are its whole state.

    A subclass passes each of its arguments to `__init__` by name. They may be tensors, parts,
    lists of parts, and plain JSON values. Class and argument names belong to the checkpoint format.
    """

    known: ClassVar[dict[str, type["Part"]]] = {}

    def __init_subclass__(cls) -> None:
        Part.known[cls.__name__] = cls

    def __init__(self, **state: Any) -> None:
        super().__init__()
        for name, value in state.items():
            if isinstance(value, Tensor):
                self.register_buffer(name, value)
            elif isinstance(value, list) and value and isinstance(value[0], Part):
                setattr(self, name, nn.ModuleList(value))
            else:
                setattr(self, name, value)


def to_record(value: Any) -> Any:
    if isinstance(value, Part):
        state = {name: to_record(getattr(value, name)) for name in signature(type(value)).parameters}
        return {"part": type(value).__name__, "state": state}
    if isinstance(value, nn.ModuleList):
        return [to_record(part) for part in value]
    if isinstance(value, Tensor):
        # A view would drag its whole storage, perhaps with subjects' rows, into the file.
        return value.detach().cpu().clone(memory_format=torch.contiguous_format)
    return value


def from_record(record: Any) -> Any:
    if isinstance(record, list):
        return [from_record(item) for item in record]
    if isinstance(record, dict):
        if record["part"] not in Part.known:
            raise InputError(f"The checkpoint holds an unknown part, {record['part']!r}.")
        state = {name: from_record(value) for name, value in record["state"].items()}
        return Part.known[record["part"]](**state)
    return record
