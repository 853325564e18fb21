"""A whole `lsqkit fit` of a small file, beside merely importing statsmodels' formulas."""

import subprocess
import sys
from pathlib import Path

from measure import against, table, timed


def seconds(*command: str | Path) -> float:
    return timed(lambda: subprocess.run(command, check=True, capture_output=True))[0]


def run() -> None:
    penguins = Path(__file__).parent.parent / "examples" / "penguins.csv"
    ours = seconds(
        Path(sys.executable).with_name("lsqkit"),
        "fit",
        "body_mass_g ~ flipper_length_mm + species + sex",
        penguins,
    )
    theirs = seconds(sys.executable, "-c", "import statsmodels.formula.api")
    header = ["`lsqkit fit` of the penguins", "`import statsmodels.formula.api`", "Ratio (target)"]
    table(header, [[f"{ours:.3f}", f"{theirs:.3f}", against(ours / theirs, 0.75)]])
