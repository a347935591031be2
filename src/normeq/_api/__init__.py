"""The entry points: fits of data in memory, streams, and `explain`."""
