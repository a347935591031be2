"""Double-double numbers, running sums, guarded functions, rounding and statuses."""
