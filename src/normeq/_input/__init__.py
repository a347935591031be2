"""From what the caller passes to checked arrays, shapes, codes and options."""
