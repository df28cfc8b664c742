site_name: keras_jump
strict: true
theme:
  name: material
  font: false
validation:
  omitted_files: warn
  anchors: warn
markdown_extensions:
  - tables
  - pymdownx.superfences
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            heading_level: 3
            show_root_heading: true
            show_source: false
            show_bases: false
            members_order: source
            docstring_options: { warn_unknown_params: false, warn_missing_types: false }
nav:
  - Start: index.md
  - Using it:
      - The command line: command-line.md
      - Reviewing and exporting: review.md
      - In Python: guide.md
      - Saving and resuming: saving.md
      - API reference: reference.md
  - How it works:
      - The method: method.md
      - The default rule: default-rule.md
      - The semi preset: semi.md
      - The published method: paper.md
  - Research:
      - Benchmarks and baselines: research.md
      - Results: benchmarks.md
      - Speed: speed.md
  - Development: development.md
