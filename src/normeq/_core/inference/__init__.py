"""What a solution says: statistics, predictions, covariances, tests and influence."""
