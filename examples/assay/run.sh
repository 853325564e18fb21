#!/bin/sh
# A calibration by the command alone. It writes curve.json, curve.html and results.csv where it is run.
set -e
here=$(dirname "$0")

# The error is a steady share of the signal, so each standard is weighted by 1/conc².
lsqkit fit "area ~ conc" "$here/standards.xlsx" --weights "1/conc^2" \
    --lack-of-fit --detection-limits --save curve.json \
    --report curve.html --title "Caffeine by HPLC" --label vial

# Each sample keeps its ID, and gains its concentration x with 95% limits.
lsqkit invert curve.json "$here/samples.csv" -o results.csv
