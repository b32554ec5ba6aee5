"""Simulations: what the promotion rule admits, and how often the intervals hold the truth."""

import numpy as np

from benchmarks.timing import header, row
from tests.simulated import admitted, coverage, creep

CHANGES = 0.02, 0, -0.02, -0.05


def main():
    header("Validation patients", "Correlation", *(f"AUC {change:+}" for change in CHANGES))
    for patients in 30, 100, 400:
        for alike in 0.9, 0.98:
            row(patients, alike, *(f"{admitted(patients, change, alike, 200):.0%}" for change in CHANGES))
    print()
    header("Validation patients", "Lost in 100 nights, mean", "At worst", "Against the champion alone, mean")
    for patients in 100, 400:
        with_best, without = ([creep(patients, 100, seed, remember) for seed in range(5)] for remember in (True, False))
        row(patients, f"{np.mean(with_best):.3f}", f"{max(with_best):.3f}", f"{np.mean(without):.3f}")
    print()
    header("Patients", "Lesions each", "True AUC", "AUC", "F1", "Sensitivity", "Specificity")
    for patients, auc, most in (40, 0.8, 1), (40, 0.95, 1), (40, 0.8, 4), (200, 0.8, 1), (200, 0.95, 4):
        row(
            patients,
            "1" if most == 1 else f"1 to {most}",
            auc,
            *(f"{n:.1%}" for n in coverage(patients, auc, most, 4000).values()),
        )
