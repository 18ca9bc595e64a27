site_name: jaxneuro
site_description: Hopfield networks from equation to circuit, in JAX
theme:
  name: material
  font: false
  features: [navigation.sections, content.code.copy]
markdown_extensions: [pymdownx.superfences]
hooks: [docs/_hooks.py]
exclude_docs: |
  _hooks.py
  __pycache__
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            show_source: false
            show_root_heading: true
            show_if_no_docstring: true
            filters: ["!^_"]
            heading_level: 2
nav:
  - Home: README.md
  - getting-started.md
  - Tutorials:
      - tutorial-layers.md
      - tutorial-circuit.md
      - tutorial-chip.md
      - tutorial-route.md
      - tutorial-tours.md
      - tutorial-portfolio.md
  - Manual:
      - dynamics.md
      - memory.md
      - memory-layers.md
      - tsp.md
      - road-network.md
      - tsp-positions.md
      - tsp-learning.md
      - quadratic.md
      - constraints.md
      - hardware.md
      - op-amps.md
      - analyses.md
      - optimisers.md
      - crossbars.md
      - feedforward.md
      - layered.md
      - competitive.md
      - devices.md
  - Reference circuits:
      - circuits/README.md
      - circuits/flip_flop/README.md
      - circuits/letter_memory/README.md
      - circuits/converter/README.md
      - circuits/linear_program/README.md
      - circuits/salesman/README.md
      - circuits/ten_cities/README.md
      - circuits/max_cut/README.md
  - Reference:
      - api.md
      - files.md
      - saving.md
      - topics.md
      - benchmarks.md
      - architecture.md
      - CHANGELOG.md
      - CONTRIBUTING.md
