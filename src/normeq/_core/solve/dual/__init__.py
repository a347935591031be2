"""Ridge and minimum norm with more columns than rows. Start reading at `solver.py`."""
