"""From moments to a solution of the normal equations that keeps the accuracy promise."""
