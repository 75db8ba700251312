"""torchsurv-mix predict."""

from inspect import signature
from typing import Any

from ..checkpoint import load
from ..data.reading import read_table
from ..errors import InputError, unknown
from .folder import Folder

QUANTITIES = ("survival", "hazard", "incidence", "restricted_mean")


def run(settings: dict[str, Any]) -> None:
    data, quantity = dict(settings["data"]), settings["quantity"]
    for name, value in (
        ("checkpoint", settings["checkpoint"]),
        ("data.path", data["path"]),
        ("times", settings["times"]),
    ):
        if value is None:
            raise InputError(f"'{name}' is required. See torchsurv-mix predict --help.")
    if quantity not in QUANTITIES:
        raise unknown("quantity", quantity, QUANTITIES)
    folder = Folder(settings, "predict", ["predictions.csv"])
    fitted = load(settings["checkpoint"], settings["trainer"]["device"])
    predict = getattr(fitted, f"predict_{quantity}")
    given = {name: settings[name] for name in ("start", "cause", "level") if settings[name] is not None}
    if unused := sorted(given.keys() - signature(predict).parameters.keys()):
        raise InputError(f"'{unused[0]}' has no effect on quantity={quantity}. Leave it out.")
    encoding = fitted.analysis.encoding
    # Levels such as '01' must not be read as numbers.
    coded = [predictor.name for predictor in encoding.predictors if predictor.levels] + [encoding.strata_column]
    frame = read_table(data.pop("path"), fitted.analysis.roles.inputs, text=list(filter(None, coded)), **data)
    if not len(frame):
        raise InputError(f"{settings['data']['path']} has no rows.")
    table = predict(frame, settings["times"], **given)
    table.insert(1, "line", frame.index[table["row"]])
    folder.write_tables({"predictions": table})
    print(f"Wrote {len(table):,} predictions for {len(frame):,} rows to {folder.file('predictions.csv')}")
