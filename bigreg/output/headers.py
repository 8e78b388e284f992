"""The names under which R prints the columns of its tests."""

ANOVA_HEADERS = {
    "df": "Df",
    "sum_sq": "Sum Sq",
    "mean_sq": "Mean Sq",
    "statistic": "F value",
    "p_value": "Pr(>F)",
}
MOVE_HEADERS = ANOVA_HEADERS | {"sum_sq": "Sum of Sq", "rss": "RSS", "aic": "AIC"}
COMPARISON_HEADERS = MOVE_HEADERS | {"df_residual": "Res.Df", "statistic": "F"}
STEP_HEADERS = COMPARISON_HEADERS | {"step": "Step", "size": "Terms", "criterion": "Criterion"}
WALD_HEADERS = {  # By the kind of test.
    "chisq": MOVE_HEADERS | {"statistic": "Chisq", "p_value": "Pr(>Chisq)"},
    "f": COMPARISON_HEADERS,
}
_DEVIANCE = {
    "df": "Df",
    "deviance": "Deviance",
    "df_residual": "Resid. Df",
    "residual_deviance": "Resid. Dev",
    "aic": "AIC",
    "step": "Step",
    "size": "Terms",
    "criterion": "Criterion",
}
DEVIANCE_HEADERS = {  # By the kind of test.
    "chisq": _DEVIANCE | {"statistic": "LR Chisq", "p_value": "Pr(>Chi)"},
    "f": _DEVIANCE | {"statistic": "F", "p_value": "Pr(>F)"},
}
