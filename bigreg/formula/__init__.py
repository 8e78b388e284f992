"""R's formula language: text becomes terms, labels and expression trees. Nothing here reads data."""

from bigreg.formula.codes import coded_columns
from bigreg.formula.nodes import Call, Constant, Expr, Group, Name, Operation, Unary, column_names, walk
from bigreg.formula.parser import parse_expression
from bigreg.formula.printing import deparse, format_number, quote_name
from bigreg.formula.terms import Formula, parse_formula, update_formula

__all__ = [
    "Call",
    "Constant",
    "Expr",
    "Formula",
    "Group",
    "Name",
    "Operation",
    "Unary",
    "coded_columns",
    "column_names",
    "deparse",
    "format_number",
    "parse_expression",
    "parse_formula",
    "quote_name",
    "update_formula",
    "walk",
]
