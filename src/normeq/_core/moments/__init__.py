"""From rows to their weighted means and sums of products, such as X'X."""
