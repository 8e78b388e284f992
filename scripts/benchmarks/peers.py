"""Other ways from a file to least-squares coefficients, each set up for speed."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from benchmarks.contenders import Answer, Job, Python, R
from benchmarks.ours import map_row_groups

INTERCEPT = "(Intercept)"


def is_csv(job: Job) -> bool:
    return job.path.endswith((".csv", ".csv.gz"))


def indicators(job: Job, but: str = "") -> dict[str, Any]:
    """polars expressions for the text columns under treatment contrasts, by R's names."""
    import polars as pl

    return {
        f"{name}L{code:06}": (pl.col(name) == f"L{code:06}").cast(pl.Float64)
        for name, count in job.data.levels.items()
        if name != but
        for code in range(1, count)
    }


def scan(job: Job) -> Any:
    """The complete rows as a polars LazyFrame."""
    import polars as pl

    frame = pl.scan_csv(job.path) if is_csv(job) else pl.scan_parquet(job.path)
    return frame.drop_nulls() if job.data.has_nulls else frame


def pandas_frame(job: Job) -> Any:
    """The complete rows as a pandas frame, with text as categories in R's order."""
    import polars as pl
    import pyarrow.parquet as pq

    if is_csv(job):
        table = pl.read_csv(job.path, schema_overrides=dict.fromkeys(job.data.levels, pl.Categorical))
    else:
        table = pq.read_table(job.path, read_dictionary=list(job.data.levels))
    frame = table.to_pandas(split_blocks=True)
    for name in job.data.levels:
        frame[name] = frame[name].cat.reorder_categories(sorted(frame[name].cat.categories))
    return frame.dropna() if job.data.has_nulls else frame


def solve_cross_products(job: Job, products: Any) -> Answer:
    """The coefficients from the cross-products of [1 X y]."""
    import numpy as np

    estimates = np.linalg.solve(products[:-1, :-1], products[:-1, -1])
    return dict(zip([INTERCEPT, *job.data.numbers], estimates, strict=True))


def lin_reg(terms: Sequence[str]) -> Any:
    """polars-ds's expression for the coefficients of `y`, with the intercept last."""
    import polars_ds as pds

    # Its default gate on the determinant returns null for well-conditioned data of this width.
    return pds.lin_reg(*terms, target="y", add_bias=True, null_policy="ignore", singular_x_tol=0.0)


def polars_ds(job: Job) -> Answer:
    dummies = indicators(job)
    terms = [*job.data.numbers, *dummies]
    estimates = scan(job).with_columns(**dummies).select(lin_reg(terms)).collect().item()
    return dict(zip([*terms, INTERCEPT], estimates, strict=True))


def duckdb_sums(job: Job) -> Answer:
    import duckdb
    import numpy as np

    names = [*job.data.numbers, "y"]
    columns = [f"{name}::DOUBLE" for name in names]
    products = (f"sum({a} * {b})" for i, a in enumerate(columns) for b in columns[i:])
    sums = ", ".join(["count(*)", *(f"sum({column})" for column in columns), *products])
    source = f"{job.path}/*.parquet" if Path(job.path).is_dir() else job.path
    reader = "read_csv" if is_csv(job) else "read_parquet"
    complete = " WHERE COLUMNS(*) IS NOT NULL" if job.data.has_nulls else ""
    with duckdb.connect() as connection:
        row = connection.execute(f"SELECT {sums} FROM {reader}(?){complete}", [source]).fetchone()
    upper = np.zeros((len(names) + 1,) * 2)
    upper[np.triu_indices_from(upper)] = row
    return solve_cross_products(job, upper + np.triu(upper, 1).T)


def glum_fit(job: Job, family: str = "normal", response: str = "y") -> Answer:
    from glum import GeneralizedLinearRegressor

    options = {"family": family, "alpha": 0, "drop_first": True, "categorical_format": "{name}{category}"}
    if job.formula != job.data.formula:
        model = GeneralizedLinearRegressor(formula=job.formula, **options).fit(pandas_frame(job))
        names = model.feature_names_
    elif job.data.levels:
        frame = pandas_frame(job)
        x = frame[[*job.data.numbers, *job.data.levels]]
        model = GeneralizedLinearRegressor(**options).fit(x, frame[response].to_numpy())
        names = model.feature_names_
    else:
        frame, names = scan(job).collect(), job.data.numbers
        x, y = frame.select(names).to_numpy(order="fortran", writable=True), frame[response].to_numpy()
        x = x if x.dtype.kind == "f" else x.astype(float, order="F")
        del frame
        model = GeneralizedLinearRegressor(copy_X=False, check_input=False, **options).fit(x, y)
    return {INTERCEPT: model.intercept_, **dict(zip(names, model.coef_, strict=True))}


def feols(formula: str, frame: Any, vcov: Any = "iid") -> Any:
    import pyfixest

    return pyfixest.feols(
        formula, frame, vcov=vcov, copy_data=False, store_data=False, lean=True, fixef_rm="none"
    )


def feols_absorbing(job: Job, vcov: Any = "iid", effects: Sequence[str] = ()) -> Any:
    """pyfixest's fit of the numbers, with the text columns and `effects` absorbed."""
    absorbed = " + ".join([*job.data.levels, *effects])
    return feols(f"y ~ {' + '.join(job.data.numbers)}{absorbed and ' | '}{absorbed}", pandas_frame(job), vcov)


def pyfixest_absorbed(job: Job) -> Answer:
    return feols_absorbing(job).coef().to_dict()


def with_ones(job: Job, batch: Any) -> Any:
    """[1 X y] of an Arrow batch or table, in Fortran order."""
    import numpy as np

    block = np.empty((batch.num_rows, job.data.width + 2), order="F")
    block[:, 0] = 1
    for place, name in enumerate([*job.data.numbers, "y"], start=1):
        block[:, place] = batch[name].to_numpy()
    return block


def dask_tsqr(job: Job) -> Answer:
    import dask
    import dask.array as da
    import pyarrow.parquet as pq
    from scipy.linalg import solve_triangular
    from threadpoolctl import threadpool_limits

    metadata = pq.read_metadata(job.path)

    @dask.delayed
    def read(group: int) -> Any:
        return with_ones(job, pq.ParquetFile(job.path, metadata=metadata).read_row_group(group))

    sizes = [metadata.row_group(group).num_rows for group in range(metadata.num_row_groups)]
    blocks = [da.from_delayed(read(g), (rows, job.data.width + 2), float) for g, rows in enumerate(sizes)]
    with threadpool_limits(1):
        r = da.linalg.tsqr(da.concatenate(blocks))[1].compute()
    return dict(zip([INTERCEPT, *job.data.numbers], solve_triangular(r[:-1, :-1], r[:-1, -1]), strict=True))


def bare_script(job: Job) -> Answer:
    """Streamed normal equations with no checks, no centring and no missing values."""
    import numpy as np
    from threadpoolctl import threadpool_limits

    def cross_products(batches: Any) -> Any:
        # np.dot releases the GIL at every size, and `@` does not.
        return sum(np.dot(block.T, block) for block in (with_ones(job, batch) for batch in batches))

    with threadpool_limits(1):
        return solve_cross_products(job, sum(map_row_groups(job, cross_products, 8_192)))


POLARS_DS = Python("polars-ds", polars_ds, ["polars_ds"])
DUCKDB = Python("duckdb", duckdb_sums, ["duckdb", "numpy"])
GLUM = Python("glum", glum_fit, ["glum", "polars", "pyarrow.parquet"])
PYFIXEST = Python("pyfixest", pyfixest_absorbed, ["pyfixest", "polars", "pyarrow.parquet"])
TSQR = Python("dask tsqr", dask_tsqr, ["dask.array", "pyarrow.parquet", "scipy.linalg"])
BARE_SCRIPT = Python("bare script", bare_script, ["numpy", "pyarrow.parquet"])
BIGLM = R(
    "biglm",
    """
    data <- read_data()
    fit <- NULL
    for (first in seq(1, nrow(data), by = 50000)) {
      chunk <- list2DF(lapply(data, `[`, first:min(first + 49999, nrow(data))))
      fit <- if (is.null(fit)) biglm(formula, chunk) else update(fit, chunk)
    }
    coef(fit)
    """,
    ["biglm"],
)
