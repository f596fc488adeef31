site_name: bagkit
site_description: Bagging ensembles and fast random forests for scikit-learn

theme:
  name: material
  font: false # the site fetches nothing from elsewhere
  features: [content.code.copy, navigation.footer, navigation.sections]

nav:
  - Home: index.md
  - Ideas:
      - sampling.md
      - when-bagging-helps.md
  - Guide:
      - bagging.md
      - messy-data.md
      - contributions.md
      - scaling.md
      - saving.md
  - Out-of-bag tools:
      - tuning.md
      - uncertainty.md
      - inspection.md
  - Reference:
      - differences.md
      - benchmarks.md
      - architecture.md
      - api.md

exclude_docs: |
  /*.py
  __pycache__/

validation:
  omitted_files: warn
  anchors: warn

markdown_extensions:
  - pymdownx.superfences
  - toc:
      permalink: true

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            docstring_options:
              warn_missing_types: false
            docstring_section_style: list
            extensions: [docs/shared_docstrings.py]
            filters: ["!^_", "!^set_.*_request$", "!^(get|set)_(params|metadata_routing)$"]
            heading_level: 3
            inherited_members: true
            show_bases: false
            show_root_heading: true
            show_root_full_path: false
            show_source: false
