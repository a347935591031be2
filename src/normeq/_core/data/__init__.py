"""How rows are assigned to fits, and how work on them is cut up. All scheduling is here."""
