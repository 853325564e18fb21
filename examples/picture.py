"""Plot a spline through a damped oscillation. The README's picture is this one."""

import argparse
import io

import numpy as np
from PIL import Image

import lsqkit

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("path", help="where to save it, such as docs/images/fit.png")
path = parser.parse_args().path

rng = np.random.default_rng(4)
seconds = np.sort(rng.uniform(0, 10, 140))
swing = {"seconds": seconds, "angle": rng.normal(12 * np.exp(-seconds / 5) * np.sin(1.4 * seconds), 1.1)}

figure = lsqkit.fit("angle ~ ns(seconds, df=10)", swing).plot(swing)
figure.set_size_inches(10, 8.6)
picture = io.BytesIO()
figure.savefig(picture, dpi=130)
# A palette makes the file a third of the size. Pillow comes with matplotlib.
Image.open(picture).convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE).save(path, optimize=True)
