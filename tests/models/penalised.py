"""R's values for the penalised models, from penalised_reference.R."""

import json
from pathlib import Path

R = json.loads(Path(__file__).with_name("penalised_reference.json").read_text())
