root: README
subtrees:
  - caption: Guide
    entries:
      - file: docs/guide/first-fit
      - file: docs/guide/paper
      - file: docs/guide/panel
      - file: docs/guide/recipes
      - file: docs/guide/referee
      - file: docs/guide/experiment
      - file: docs/guide/calibration
      - file: docs/guide/choosing
      - file: docs/guide/wide
      - file: docs/guide/groups
      - file: docs/guide/large-file
      - file: docs/guide/beyond
      - file: docs/coming-from
      - file: examples/README
        entries:
          - file: examples/least_squares
  - caption: Reference
    entries:
      - file: docs/reference
        entries:
          - glob: docs/reference/*
      - file: docs/formulas
      - file: docs/files
      - file: docs/plots
      - file: docs/scale
      - file: docs/saved-models
  - caption: The project
    entries:
      - file: docs/method
      - file: docs/benchmarks
      - file: docs/code-map
      - file: CHANGELOG
