"""The `bigreg` command: arguments to the public API. Nothing heavy is imported until a command runs."""

import click

from bigreg import __version__
from bigreg.cli import checking, data, fitting, meaning, monitoring, pipeline, results, selecting, terms
from bigreg.cli.process import Commands, run

bigreg = Commands(
    "bigreg",
    commands=[
        *(fitting.fit, results.summary, results.predict),
        *(results.accuracy, results.calibration, results.effects),
        *(terms.anova, terms.smooths, terms.drop1, terms.wald, terms.collinearity, terms.instruments),
        *(meaning.marginal_effects, meaning.margins, meaning.contrast, meaning.compare),
        *(selecting.prune, selecting.step, selecting.subsets, selecting.cv),
        *(checking.diagnose, checking.report, checking.plot, checking.augment),
        *(monitoring.describe, monitoring.drift, monitoring.to_sql),
        *(pipeline.merge, pipeline.extend, data.inspect, data.cache),
    ],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    help="""Regression on data larger than memory, with R's answers.

    \b
      bigreg fit "y ~ x + g" data/*.parquet -o model.bigreg
      bigreg predict model.bigreg new.csv -o scored.parquet

    Results go to standard output, and progress and messages to standard error. The exit status is 0,
    or 1 for a fault in the data or the model, or 2 for a wrong call.
    """,
)
click.version_option(__version__, message="%(prog)s %(version)s")(bigreg)


def main() -> None:
    run(bigreg)
