"""Write the simulated taxi trips that the demo and the manual use.

Usage: example_data.py FOLDER [ROWS]

Makes `trips/2026-01.parquet` to `trips/2026-03.parquet`, the same rows as `trips.csv`, and a
further month as `new.csv`. `policies.parquet` holds two years of motor insurance.
"""

import sys
from pathlib import Path

import numpy as np
import polars as pl

BOROUGHS = np.array(["centre", "east", "harbour", "north", "west"])


def month_of_trips(month: int, rows: int) -> pl.DataFrame:
    rng = np.random.default_rng(month)
    km = rng.lognormal(1.2, 0.6, rows).round(2)
    minutes = (3 + km * rng.lognormal(0.8, 0.3, rows)).round(1)
    borough = rng.choice(len(BOROUGHS), rows, p=[0.4, 0.2, 0.1, 0.15, 0.15])
    night = rng.random(rows) < 0.25
    driver = rng.integers(1, 201, rows)
    fare = 3 + 1.6 * km + 0.3 * minutes + 0.5 * borough + 1.5 * night + np.sin(driver)
    fare *= rng.lognormal(0, 0.08, rows)
    seconds = np.sort(rng.integers(0, 28 * 86_400_000, rows)).astype("timedelta64[ms]")
    trips = pl.DataFrame(
        {
            "fare": fare.round(2),
            "km": km,
            "minutes": minutes,
            "passengers": rng.integers(1, 5, rows),
            "rain": rng.exponential(1.0, rows).round(1),
            "borough": BOROUGHS[borough],
            "night": night,
            "driver": driver,
            "tipped": rng.random(rows) < 1 / (1 + np.exp(0.5 - 0.1 * km - 0.6 * night)),
            "start": np.datetime64(f"2026-{month:02}-01") + seconds,
        }
    )
    return trips.with_columns(pl.when(pl.Series(rng.random(rows) > 0.01)).then("rain"))


def policies(rows: int) -> pl.DataFrame:
    rng = np.random.default_rng(0)
    age, exposure = rng.integers(18, 80, rows), rng.uniform(0.1, 1, rows).round(2)
    area, make = rng.choice(len(BOROUGHS), rows), np.minimum(rng.geometric(0.25, rows), 40)
    rate = np.exp(-1.6 + 1.2 * np.exp((18 - age) / 10) + 0.15 * area + 0.3 * np.sin(make))
    claims = rng.poisson(exposure * rate * rng.gamma(1.5, 1 / 1.5, rows))
    columns = {"year": rng.integers(2025, 2027, rows), "age": age, "area": BOROUGHS[area]}
    columns |= {"make": np.char.add("make ", make.astype(str)), "exposure": exposure, "claims": claims}
    return pl.DataFrame(columns | {"cost": rng.gamma(2 * claims, 600).round(2)})


def write(folder: Path, rows: int) -> None:
    (folder / "trips").mkdir(parents=True, exist_ok=True)
    months = [month_of_trips(month, rows // 3) for month in (1, 2, 3)]
    for number, month in enumerate(months, start=1):
        month.write_parquet(folder / "trips" / f"2026-{number:02}.parquet")
    pl.concat(months).write_csv(folder / "trips.csv")
    month_of_trips(4, rows // 3).write_csv(folder / "new.csv")
    policies(rows).write_parquet(folder / "policies.parquet")


if __name__ == "__main__":
    write(Path(sys.argv[1]), int(sys.argv[2]) if len(sys.argv) > 2 else 300_000)
