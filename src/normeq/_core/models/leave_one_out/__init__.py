"""Choosing each fit's ridge by its leave-one-out error. Start reading at `choice.py`."""
