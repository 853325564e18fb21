"""More columns than rows: three concentrations from 60 spectra of 700 wavelengths each."""

import numpy as np
import polars as pl

import lsqkit

rng = np.random.default_rng(2)
wavelengths = np.arange(1100, 2500, 2)
# The centres of each substance's absorption bands, in nm. They overlap, so no one wavelength will do.
bands = {"water": [1450, 1940], "protein": [1510, 2050, 2180], "fat": [1210, 1730, 2310]}
pure = np.array(
    [sum(np.exp(-(((wavelengths - c) / 90) ** 2)) for c in centres) for centres in bands.values()]
)


def measure(samples):
    """Beer's law, with a baseline that drifts between samples, and noise in spectra and assays."""
    amounts = rng.uniform(0, 1, (samples, len(bands)))
    baseline = rng.normal(0, 0.3, (samples, 1)) + rng.normal(0, 0.3, (samples, 1)) * wavelengths / 2500
    spectra = amounts @ pure + baseline + rng.normal(0, 0.1, (samples, len(wavelengths)))
    assays = rng.normal(amounts, 0.08)
    return pl.DataFrame(spectra, [f"{nm} nm" for nm in wavelengths]), pl.DataFrame(assays, list(bands))


# Each output gets the penalty with the least leave-one-out error.
spectra, amounts = measure(60)
fit = lsqkit.fit_arrays(spectra, amounts, ridge="auto")
print(f"{fit.n} rows, {len(fit.terms)} terms, {len(fit.outputs)} outputs")

# Leaving one out foretells the error on new samples. The training error does not.
rows = fit.diagnostics(spectra, amounts)
new_spectra, new_amounts = measure(500)
errors = (
    rows.group_by("output", maintain_order=True)
    .agg(
        train_rmse=(pl.col("residual") ** 2).mean().sqrt(),
        loo_rmse=(pl.col("loo_residual") ** 2).mean().sqrt(),
    )
    .with_columns(
        new_rmse=np.sqrt(((fit.predict(new_spectra) - new_amounts.to_numpy()) ** 2).mean(axis=0)),
        ridge=fit.ridge,
    )
)
print(errors)
