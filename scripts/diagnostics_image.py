"""Draw docs/images/diagnostics.png: 20 million rows, with a curve that the model lacks and one wrong value.

Run it from the project's root.
"""

import io

import numpy as np
import polars as pl
from PIL import Image

import bigreg

ROWS = 20_000_000

rng = np.random.default_rng(1)
x, z = rng.normal(size=ROWS), rng.uniform(0, 4, ROWS)
y = 30 + 2 * x + 0.4 * x**2 + z + rng.normal(size=ROWS)
y[7_654_320] *= 10

figure = bigreg.lm("y ~ x + z", pl.DataFrame({"y": y, "x": x, "z": z})).plot()
picture = Image.open(io.BytesIO(figure.png())).convert("RGB")
picture.quantize(96, Image.Quantize.FASTOCTREE).save("docs/images/diagnostics.png", optimize=True)
