"""`Fit` and the plain functions behind it, each module using only those listed after it.

fit        the class, and what the rest of the package may ask of it
summary    its table, as `tables` prints it
rows       new rows, read and paired with their fits, and what is computed for each
schedule   how a formula is run: compiled, in tiles, and with failed fits masked
selection  indexing among the fits
layout     how the fits lie against the data
outcome    warnings and errors
"""
