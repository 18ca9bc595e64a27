# The manual's site, which .ci/manual builds with Zensical. It mirrors the repository,
# so the same links work in both.
site_name: jaxneuro
site_description: Hopfield networks from equation to circuit, in JAX
docs_dir: build/manual
theme:
  font: false
  features: [navigation.sections, content.code.copy]
markdown_extensions: [pymdownx.highlight, pymdownx.superfences, tables, {toc: {permalink: true}}]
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
  - docs/equations.md
  - Tutorials:
      - docs/tutorial-layers.md
      - docs/tutorial-circuit.md
      - docs/tutorial-netlist.md
      - docs/tutorial-chip.md
      - docs/tutorial-route.md
      - docs/tutorial-tours.md
      - docs/tutorial-portfolio.md
      - docs/tutorial-decisions.md
  - Manual:
      - docs/dynamics.md
      - docs/dynamics-rest.md
      - docs/dynamics-gradients.md
      - docs/energies.md
      - docs/hierarchies.md
      - docs/memory.md
      - docs/memory-layers.md
      - docs/tsp.md
      - docs/road-network.md
      - docs/tsp-positions.md
      - docs/tsp-learning.md
      - docs/quadratic.md
      - docs/constraints.md
      - docs/polynomials.md
      - docs/hardware.md
      - docs/imperfections.md
      - docs/tuning.md
      - docs/spice.md
      - docs/netlists.md
      - docs/op-amps.md
      - docs/analyses.md
      - docs/optimisers.md
      - docs/crossbars.md
      - docs/feedforward.md
      - docs/training.md
      - docs/layered.md
      - docs/competitive.md
      - docs/devices.md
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
      - docs/api.md
      - docs/files.md
      - docs/saving.md
      - docs/topics.md
      - docs/benchmarks.md
      - docs/architecture.md
      - CHANGELOG.md
      - CONTRIBUTING.md
