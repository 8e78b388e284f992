"""The records of the model file, format 2, which `docs/model-file.md` describes.

Each has a name, the class that holds it, and its fields. A field is written `name`, or `name=attribute`
where the class calls it otherwise, so classes can move and change without changing the file. A field that
a file lacks takes the class's default.
"""

from collections.abc import Mapping
from typing import Any

from bigreg.storage.codec import Record, class_at, class_path
from bigreg.storage.container import NewerFormat

RECORDS = {
    # Estimators and their estimates
    "lm": ("estimators.linear:Linear", "refine ar1"),
    "linear estimate": ("estimators.ols:LinearEstimate", "spec estimates partial rss"),
    "absorbed estimate": (
        "estimators.absorbed.estimate:AbsorbedEstimate",
        "spec counts levels factor tolerance effects absorbed_rank origin sizes total totals exact_rank",
    ),
    "ar1 estimate": (
        "estimators.ar1:AutoregressiveEstimate",
        "spec counts levels rho factor tolerance rss rounding",
    ),
    "instrumented estimate": ("estimators.instruments:InstrumentedEstimate", "spec joint"),
    "response estimates": ("estimators.responses:ResponseEstimates", "spec names members"),
    "glm": ("estimators.glm.estimator:Glm", "family limits"),
    "glm estimate": ("estimators.glm.estimate:GlmEstimate", "spec partial family likelihood null_deviance"),
    "absorbed glm estimate": (
        "estimators.absorbed.glm_estimate:AbsorbedGlmEstimate",
        "spec partial family likelihood null_deviance within aside n_aside",
    ),
    "gam": ("estimators.gam.estimator:Gam", "family limits"),
    "gam estimate": (
        "estimators.gam.estimate:GamEstimate",
        "spec partial family likelihood null_deviance sums smoothing",
    ),
    "rlm": ("estimators.rlm.estimator:Rlm", "psi limits"),
    "rlm estimate": ("estimators.rlm.estimator:RobustEstimate", "spec partial psi solution"),
    "shrink": ("selection.shrinkage.linear:Shrink", "shrinkage"),
    "shrunk estimate": (
        "selection.shrinkage.linear:ShrunkEstimate",
        "spec estimates counts levels measures rounding",
    ),
    "lm_by": ("estimators.groups.estimator:LinearByGroup", "keys"),
    "group estimates": ("estimators.groups.estimator:GroupEstimates", "spec keys summaries"),
    "each group": ("estimators.groups.members:EachGroup", "member keys"),
    "member estimates": ("estimators.groups.members:MemberEstimates", "spec keys members reasons keyless"),
    "shrink glm": ("selection.shrinkage.glm:ShrinkGlm", "shrinkage family"),
    "shrunk glm estimate": (
        "selection.shrinkage.glm:ShrunkGlmEstimate",
        "spec estimates counts levels measures rounding family",
    ),
    # Their parts
    "effect": ("estimators.absorbed.scoring:Effect", "levels values weights counts shared null sloped"),
    "levels set aside": ("estimators.absorbed.fisher:SetAside", "levels counts"),
    "effect levels": ("design.effect_levels:Levels", "labels"),
    "effect labels": ("design.effect_levels:Labels", "data offsets"),
    "family": ("estimators.glm.families:Family", "name link_name variance_name outcomes parameter estimated"),
    "likelihood": (
        "estimators.glm.likelihood:Likelihood",
        "deviance slack log_likelihood iterations null_model null_intercept separated n_separated infinite "
        "theta_error",
    ),
    "perfect cells": ("estimators.glm.likelihood:PerfectCells", "term cells sides counts"),
    "null model": ("estimators.glm.likelihood:NullModel", "weight mean deviance constant"),
    "limits": ("estimators.irls:Limits", "max_iterations tolerance"),
    "psi": ("estimators.rlm.psi:Psi", "name k"),
    "m-estimate": ("estimators.rlm.m_estimation:MEstimate", "point scale spread loss loss_scale iterations"),
    "point": ("estimators.irls:Iterate", "levels coefficients"),
    "shrinkage": ("selection.shrinkage.solvers:Shrinkage", "method values l1_ratio"),
    "group keys": ("design.keys:Keys", "variables"),
    "group summaries": ("moments.by_key:MomentsByKey", "stack partials n_missing_key"),
    "stack": ("moments.stack:Stack", "keys cells columns tallies factor"),
    "tallies": ("moments.key_counts:KeyCounts", "names sums"),
    "stacked factor": ("linalg.stacked:StackedFactor", "weights origin means within"),
    # Moments
    "partial": ("moments.partial:Partial", "counts levels grouped_by groups columns factor"),
    "grouped factor": ("linalg.grouped:GroupedFactor", "weights origin means within"),
    "counts": ("moments.partial:Counts", "nobs n_zero_weight n_missing missing log_weights order"),
    "row order": ("moments.row_order:RowOrder", "count total moment size"),
    "tolerance": ("linalg.solve:Tolerance", "rounding floor"),
    # What a model asks of the data
    "spec": ("design.spec:Spec", "formula variables basis group contrasts"),
    "formula": (
        "formula.terms:Formula",
        "response terms intercept offsets absorbed expressions text unused endogenous instruments",
    ),
    "variable": (
        "expressions.variables:Variable",
        "label expression inputs kind suffixes stored epsilon ordered contrast order reference noisy",
    ),
    "column": ("expressions.arrow:Column", "name kind whole zone levels spelling canonical"),
    "level order": ("expressions.levels:Order", "leading complete parts first_varies_fastest"),
    # Its errors
    "errors": ("model.fitted:OwnErrors", "kind covariance"),
    "error kind": ("covariance.kinds:ErrorKind", "name cluster_by lags time"),
    "covariance": ("inference.coefficients:Covariance", "root df middle kind"),
    # Its rows
    "row set": ("model.row_set:RowSet", "name description run excluded parts claims profile"),
    "profile": ("moments.profile:Profile", "names rows missing numbers levels"),
    "run": ("engine.protocols:Run", "rows_read partitions_read partitions_reused"),
    "files": (
        "sources.files.source:Files",
        "name paths hive_keys options store_options fingerprints tables in_tables",
    ),
    "read options": (
        "sources.files.options:ReadOptions",
        "format sep decimal thousands quote encoding skip header na types date_format escape "
        "skip_after_header skip_footer fitted",
    ),
    "delta table": (
        "sources.files.delta:DeltaTable",
        "root id encoded_schema partition_columns column_mapping",
    ),
    "chain": ("sources.chain:Chain", "parts"),
    "split": ("sources.numbering:Share", "source low high seed depth by"),
}
_NAMES = {f"bigreg.{path}": name for name, (path, _) in RECORDS.items()}


def attributes(name: str) -> dict[str, str]:
    """The fields of a record, each with the attribute that holds it."""
    return {field.partition("=")[0]: field.rpartition("=")[2] for field in RECORDS[name][1].split()}


def record(value: Any) -> Record:
    name = _NAMES[class_path(type(value))]
    return name, {field: getattr(value, attribute) for field, attribute in attributes(name).items()}


def build(name: str, fields: Mapping[str, Any]) -> Any:
    if name not in RECORDS:
        raise NewerFormat(f"it holds a record {name!r}")
    names = attributes(name)
    if unknown := fields.keys() - names.keys():
        raise NewerFormat(f"its record {name!r} has a field {min(unknown)!r}")
    return class_at(f"bigreg.{RECORDS[name][0]}")(**{names[field]: value for field, value in fields.items()})
