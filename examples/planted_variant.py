"""A genome-wide scan that finds one planted variant, once ancestry is controlled for."""

import tempfile
from pathlib import Path

import numpy as np

import normeq

rng = np.random.default_rng(0)
people, variants, planted = 1000, 20_000, 12_345
ancestry = rng.integers(2, size=people)
frequency = rng.uniform(0.2, 0.5, size=(2, variants))
genotypes = rng.binomial(2, frequency[ancestry]).astype(np.int8)
age = rng.uniform(20, 70, people)
trait = 0.5 * genotypes[:, planted] + 2 * ancestry + 0.02 * age + rng.normal(size=people)

with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
    np.save(path := Path(folder, "genotypes.npy"), genotypes)
    on_disk = np.load(path, mmap_mode="r")
    naive = normeq.fit_scan(on_disk, trait).infer()
    controlled = normeq.fit_scan(on_disk, trait, np.c_[ancestry, age]).infer()

print(f"With no controls, {(naive.pvalue < 5e-8).sum():,} variants have p < 5e-8. With them:")
for hit in np.flatnonzero(controlled.pvalue < 5e-8):
    slope, error = controlled.estimate[hit, 0], controlled.stderr[hit, 0]
    print(f"variant {hit:,}: {slope:.2f} ± {error:.2f}, p = {controlled.pvalue[hit, 0]:.0e}")
print(f"The planted one is {planted:,}, with an effect of 0.5.")
