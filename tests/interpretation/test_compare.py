"""Models side by side."""

import re
from pathlib import Path

import polars as pl
import pytest

import bigreg

ROWS = pl.read_csv(Path(__file__).parents[1] / "fixtures" / "margins.csv", null_values="NA")
LABEL = "[a](b) <i>|*_ 5% & $x$ \\input{y}\n#"


@pytest.fixture(scope="module")
def models():
    plain = bigreg.lm("y ~ x + g", ROWS)
    return [
        plain,
        bigreg.lm("y ~ x | firm", ROWS, cluster_by="firm"),
        bigreg.glm("yes ~ x + size", ROWS, family="binomial", vcov="HC1"),
        bigreg.gam("y ~ x + s(age, k = 5)", ROWS),
        bigreg.lm("y ~ g | x ~ z", ROWS),
        bigreg.rlm("y ~ x", ROWS),
        plain.ridge(0.1),
    ]


def cells(table):
    rows = (
        re.split(r" \| ", line[2:-2]) for line in table.to_markdown().splitlines() if line.startswith("|")
    )
    return {name: rest for name, *rest in rows}


def test_each_model_has_its_own_errors_effects_and_rows(models):
    table = bigreg.compare(*models)
    shown = cells(table)
    assert shown["Standard errors"] == ["classical", "by firm", "HC1", *["classical"] * 3, ""]
    assert shown["Absorbed firm"] == ["no", "yes", *["no"] * 5]
    assert shown["Rows"] == ["238"] * 7
    assert shown["x"][0] == f"{models[0].coef()['x']:.4f}" + r"\*" * 3
    assert shown["R²"][0] == f"{models[0].glance()['r_squared'][0]:.4f}"
    errors = table.to_polars().filter(term="x")["std_error"].to_list()
    assert errors == [*(model.tidy().filter(term="x")["std_error"][0] for model in models[:-1]), None]
    assert not any(term.startswith("s(") for term in table["term"])


def test_a_table_for_a_paper_has_chosen_terms_common_errors_weights_and_the_first_stage(models):
    weighted = bigreg.lm('y ~ x + i(g, size, ref = "a") | firm', ROWS, weights="age")
    table = bigreg.compare(weighted, models[4], terms=["g", "x"], cluster_by="firm")
    shown = cells(table)
    assert [name for name in shown if name in ("x", "gb") or "::" in name] == ["g::b:size", "g::c:size", "x"]
    assert (shown["Model"], shown["Weights"]) == (["lm", "iv"], ["age", ""])
    assert shown["Standard errors"] == ["by firm"] * 2
    errors = [
        model.tidy(cluster_by="firm").filter(term="x")["std_error"][0] for model in (weighted, models[4])
    ]
    assert table.to_polars().filter(term="x")["std_error"].to_list() == errors
    first = models[4].instrument_tests()["statistic"][0]
    assert float(shown["First-stage F, classical"][1]) == pytest.approx(first, rel=1e-3)
    assert "Model" not in cells(bigreg.compare(*models[:2]))


def test_a_mapping_stands_for_its_models():
    assert list(bigreg.compare(bigreg.lm_by("y ~ x", ROWS, by="g")).statistics) == ["a", "b", "c"]


def test_labels_stay_text(models):
    table = bigreg.compare(models[0], names=[LABEL], labels={"x": LABEL})
    assert "<i>" not in table.to_html() and "&lt;i&gt;" in table.to_html()
    assert table.to_markdown().count(r"\[a\](b) \<i\>\|\*\_ 5% \& \$x\$ \\input\{y\}") == 2
    latex = r"{[}a{]}(b) \textless{}i\textgreater{}\textbar{}{*}\_ 5\% \& \$x\$ \textbackslash{}input\{y\}"
    assert table.to_latex().count(latex) == 2
    assert not any(
        re.search(r"^#", text, re.M) for text in (str(table), table.to_markdown(), table.to_latex())
    )


@pytest.mark.parametrize(
    "options",
    [{"names": ["a"]}, {"names": ["a", "a"]}, {"labels": {"q": "Q"}}, {"digits": 0}, {"terms": "q"}],
)
def test_wrong_options_are_refused(models, options):
    with pytest.raises(bigreg.OptionError, match=next(iter(options))):
        bigreg.compare(*models[:2], **options)


def test_a_model_has_what_maketables_reads(models):
    panel = models[1]
    assert panel.__maketables_coef_table__.loc["x", "se"] == panel.tidy()["std_error"][0]
    assert panel.__maketables_coef_table__.loc["x", "ci95l"] == pytest.approx(panel.tidy()["conf_low"][0])
    assert [panel.__maketables_stat__(key) for key in ("N", "se_type", "events")] == [238, "by firm", None]
    assert (panel.__maketables_depvar__, panel.__maketables_fixef_string__) == ("y", "firm")


def test_mappings_with_the_same_keys_are_numbered():
    rows = {"y": [1.0, 3, 2, 5], "z": [2.0, 1, 4, 4], "x": [1.0, 2, 3, 5]}
    table = bigreg.compare(*(bigreg.lm(f"cbind(y, z) ~ {terms}", rows) for terms in ("1", "x")))
    assert list(table.statistics) == ["(1) y", "(2) z", "(3) y", "(4) z"]
