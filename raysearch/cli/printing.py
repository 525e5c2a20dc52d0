"""Putting tables and lists on the terminal."""

import json
from typing import Any

import pandas as pd
from rich.console import Console

ROWS_SHOWN = 60


def draw(view: Any) -> None:
    Console(width=None if Console().is_terminal else 160).print(view)


def json_rows(frame: pd.DataFrame) -> Any:
    return json.loads(frame.to_json(orient="records", double_precision=15))


def print_lines(lines: list[str]) -> None:
    for line in lines[:ROWS_SHOWN]:
        print(line)
    if len(lines) > ROWS_SHOWN:
        print(f"… and {len(lines) - ROWS_SHOWN:,} more.")
