"""`cache=` serves the passes that follow a fit, and never gives one model another's answer."""

import numpy as np
import polars as pl
import pytest

import bigreg
from bigreg.scoring.scorer import Scorer

QUESTIONS = {
    "HC3": lambda fit, **options: fit.tidy(vcov="HC3", **options),
    "Newey-West": lambda fit, **options: fit.tidy(vcov="HAC", **options),
    "diagnose": lambda fit, **options: fit.diagnose(**options).tidy(),
    "influential": lambda fit, **options: fit.influential(**options),
    "marginal effects": lambda fit, **options: fit.marginal_effects(**options).tidy(),
    "accuracy": lambda fit, **options: fit.accuracy(**options).tidy(),
}


@pytest.mark.parametrize("name", QUESTIONS)
def test_a_question_asked_again_scores_no_rows(name, tmp_path, monkeypatch):
    x, z, error = np.random.default_rng(0).normal(size=(3, 300))
    pl.DataFrame({"y": 9 + x + error, "x": x, "z": z}).write_parquet(tmp_path / "rows.parquet")
    fits = [bigreg.lm(formula, tmp_path / "rows.parquet") for formula in ("y ~ x", "y ~ z")]
    ask, answers = QUESTIONS[name], [QUESTIONS[name](fit) for fit in fits]
    for _ in range(2):
        for fit, answer in zip(fits, answers, strict=True):
            assert ask(fit, cache=tmp_path / "cache").equals(answer)
        monkeypatch.setattr(Scorer, "__call__", lambda *_: pytest.fail("Rows were scored again."))
