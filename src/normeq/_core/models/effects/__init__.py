"""Fixed effects: least squares beside sets of dummies that are never formed."""
