"""A Parquet file, fitted one batch at a time."""

import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import normeq

rng = np.random.default_rng(0)
km, stops = rng.gamma(2, 3, 1_000_000), rng.poisson(2, 1_000_000)
fare = 3 + 1.75 * km + 0.5 * stops + rng.normal(size=len(km))

with tempfile.TemporaryDirectory() as folder:
    path = Path(folder) / "trips.parquet"
    pq.write_table(pa.table({"km": km, "stops": stops, "fare": fare}), path, row_group_size=100_000)

    with pq.ParquetFile(path) as file:
        batches = file.iter_batches(batch_size=100_000)
        pairs = ((batch.select(["km", "stops"]), batch["fare"]) for batch in batches)
        print(normeq.fit_chunks(pairs, missing="drop").summary())
