"""`Fit`: its members, selection among its fits, its summary and its warnings."""
