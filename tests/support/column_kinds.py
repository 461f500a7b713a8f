"""The column kinds of the built-in models, for tests of the reader."""

from workbench.data.column_kinds import ColumnKind

HEIGHTS = {"x": ColumnKind.NUMBER}
COINS = {"heads": ColumnKind.SUCCESSES, "trials": ColumnKind.TRIALS}
TOSSES = {"heads": ColumnKind.TOSS, "trials": ColumnKind.TRIALS}
POISSON = {"x": ColumnKind.COUNT}
LATENT_CLASS = {"x": ColumnKind.CATEGORIES}
GAUSSIAN = {"x": ColumnKind.NUMBERS}
REGRESSION = {"y": ColumnKind.NUMBER, "predictors": ColumnKind.PREDICTORS}
