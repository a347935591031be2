"""Double-double numbers, running sums, rounding and statuses."""
