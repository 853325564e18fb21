"""A weighted calibration curve: fit standards of known precision, then read samples off the curve."""

import numpy as np

import lsqkit


def response(concentration):
    """The detector, which starts to saturate at the top of its range."""
    return 0.02 + 0.105 * concentration - 0.0006 * concentration**2


def noise(signal):
    """Its standard deviation: a floor, and 2% of the signal."""
    return 0.004 + 0.02 * signal


rng = np.random.default_rng(7)
concentration = np.repeat([0.0, 1, 2, 5, 10, 20, 30, 40], 3)
sd = noise(response(concentration))
standards = {"concentration": concentration, "signal": rng.normal(response(concentration), sd), "sd": sd}

# With sigma= the noise is known, so χ² can judge each curve. It rejects the straight line.
line = lsqkit.fit("signal ~ concentration", standards, sigma="sd")
curve = lsqkit.fit("signal ~ concentration + concentration^2", standards, sigma="sd")
print(f"A straight line has χ² = {line.statistics()['chi2'][0]:.0f} on {line.df_resid} df.\n")
print(curve)

# Each interval allows for the error of the curve and for that of the new reading.
true_concentration = np.array([1.5, 12.0, 33.0])
readings = rng.normal(response(true_concentration), noise(response(true_concentration)))
samples = curve.invert(readings, sigma=noise(readings)).with_columns(truth=true_concentration)
print("\nThree samples, read off the curve:")
print(samples)
