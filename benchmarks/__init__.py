"""Speed and accuracy beside the peers. Run each module with `python -m` from the checkout."""
