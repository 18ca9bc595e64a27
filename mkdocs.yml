# The manual's site, which .ci/manual builds with Zensical. It mirrors the repository,
# so the same links work in both.
site_name: jaxneuro
site_description: Hopfield networks from equation to circuit, in JAX
docs_dir: build/manual
theme:
  font: false
  features: [navigation.sections, content.code.copy]
markdown_extensions: [pymdownx.highlight, pymdownx.superfences, tables, "l2m4m:LaTeX2MathMLExtension", {toc: {permalink: true}}]
validation:
  invalid_links: true
  invalid_link_anchors: true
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
  - docs/getting-started.md
  - docs/sharp-edges.md
  - Your own energy or model:
      - docs/tutorial-layers.md
      - docs/energies.md
      - docs/dynamics.md
      - docs/layered.md
      - docs/memory-layers.md
  - Analog circuits:
      - docs/tutorial-netlist.md
      - docs/tutorial-circuit.md
      - docs/tutorial-chip.md
      - docs/netlists.md
      - docs/hardware.md
      - docs/imperfections.md
      - docs/op-amps.md
      - docs/spice.md
      - docs/crossbars.md
      - docs/optimisers.md
      - Reference circuits:
          - circuits/README.md
          - circuits/flip_flop/README.md
          - circuits/letter_memory/README.md
          - circuits/converter/README.md
          - circuits/linear_program/README.md
          - circuits/salesman/README.md
          - circuits/ten_cities/README.md
          - circuits/max_cut/README.md
  - Hard problems:
      - docs/tutorial-portfolio.md
      - docs/tutorial-route.md
      - docs/tutorial-decisions.md
      - docs/tutorial-tours.md
      - docs/quadratic.md
      - docs/constraints.md
      - docs/tsp.md
      - docs/devices.md
  - The classical course:
      - docs/topics.md
      - docs/memory.md
      - docs/hopfield-tank.md
      - docs/feedforward.md
      - docs/competitive.md
  - Reference:
      - docs/api.md
      - docs/files.md
      - docs/saving.md
      - docs/equations.md
      - docs/benchmarks.md
      - docs/architecture.md
      - CHANGELOG.md
      - CONTRIBUTING.md
