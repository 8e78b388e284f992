"""The rows and R's answers that scripts/fixtures/selection.R wrote."""

import json
from pathlib import Path

import polars as pl

_LINES = (Path(__file__).parent / "fixtures" / "selection.jsonl").read_text().splitlines()
ROWS = pl.DataFrame(json.loads(_LINES[0])["data"], strict=False)
CASES = [json.loads(line) for line in _LINES[1:]]
