site_name: normeq
site_description: Fast, accurate linear regression on any array library
use_directory_urls: false
theme:
  name: material
  font: false
nav:
  - Tutorial: index.md
  - Fitting: fitting.md
  - Inference: inference.md
  - Frames and pictures: frames.md
  - Fixed effects: panels.md
  - Rolling windows: windows.md
  - Ridge and wide data: ridge.md
  - Large batches: batches.md
  - Groups, streams and dask: scale.md
  - JAX: jax.md
  - Back ends: backends.md
  - lstsq: lstsq.md
  - scikit-learn: sklearn.md
  - Coming from elsewhere: migrating.md
  - Accuracy: accuracy.md
  - Speed: speed.md
  - Limits: limits.md
  - How it works: internals.md
  - Reference: reference.md
validation:
  anchors: warn
  omitted_files: warn
markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_options: {warn_missing_types: false}
            heading_level: 3
            inherited_members: true
            members_order: source
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false
