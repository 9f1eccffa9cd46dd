# scripts/docs checks the site, and `mkdocs serve` shows it. Pages have the same paths here as in
# the repository, so that one relative link works in both.
site_name: graphrec
site_description: Recommendation on graphs, built on PyTorch Geometric
site_dir: build/site
use_directory_urls: false  # so that the built folder can be read without a server
hooks: [docs/site/hooks.py]
watch: [README.md, CHANGELOG.md, CONTRIBUTING.md, datasets]

nav:
  - Home: README.md
  - Tutorials:
      - From a log to recommendations: docs/guide.md
      - What comes next: docs/sessions.md
      - Purchases from views and carts: docs/kinds.md
      - Update a run: docs/update.md
      - Serve a run: docs/deploy.md
      - Where lists go in a shop: docs/surfaces.md
      - Split tests: docs/split-tests.md
      - Predict clicks: docs/clicks.md
      - Run a study: docs/study.md
      - Write your own model: docs/own-model.md
      - Layers: docs/layers.md
  - Reference:
      - Reading a log: docs/reading.md
      - File formats: docs/formats.md
      - Time, repeats, weights and features: docs/time.md
      - Data sets:
          - Overview: docs/datasets.md
          - datasets/demo.md
          - datasets/gowalla.md
          - datasets/yelp2018.md
          - datasets/amazon-book.md
          - datasets/ml-100k.md
          - datasets/ml-1m.md
          - datasets/ml-1m-ncf.md
          - datasets/pinterest-ncf.md
          - datasets/frappe.md
      - Models: docs/models.md
      - The model auto: docs/auto.md
      - Lists and rules: docs/lists.md
      - Evaluation: docs/evaluation.md
      - bench and tune: docs/bench.md
      - Runs: docs/runs.md
      - The event store: docs/event-store.md
      - Settings: docs/settings.md
      - Python API: docs/api.md
      - Glossary: docs/glossary.md
      - Changelog: CHANGELOG.md
  - Measurements:
      - Which model?: docs/which-model.md
      - Results: docs/results.md
      - Speed: docs/speed.md
      - Scaling: docs/scaling.md
  - Development:
      - Contributing: CONTRIBUTING.md
      - Architecture: docs/architecture.md

validation:  # --strict turns each warning into a failure
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false  # the pages ask no other host for anything
  features: [navigation.sections, navigation.footer, content.code.copy, toc.follow]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default}
    - {media: "(prefers-color-scheme: dark)", scheme: slate}
extra_css: [docs/site/style.css]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            extensions: [docs/site/examples.py]
            heading_level: 3
            inherited_members: [prepare]
            members_order: source
            filters: ["!^_", "^__call__$"]
            separate_signature: true
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
            docstring_section_style: list
            docstring_options: {returns_multiple_items: false, returns_named_value: false}
