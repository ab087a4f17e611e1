site_name: polyframe
theme: readthedocs
exclude_docs: examples/polyframe-jax/**/__pycache__
validation:
  anchors: warn
nav:
  - index.md
  - data.md
  - splines.md
  - recipes.md
  - from-scipy.md
  - packages.md
  - cascades.md
  - domains.md
  - embeddings.md
  - sklearn.md
  - saving.md
  - clusters.md
  - backends.md
  - export.md
  - plugins.md
  - limits.md
  - performance.md
  - reference.md
  - contributing.md
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [., plugins, conformance]
          options:
            docstring_style: numpy
            docstring_options: { warnings: false }
            inherited_members: true
            show_root_heading: true
            show_source: false
