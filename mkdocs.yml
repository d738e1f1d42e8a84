site_name: tangent_diff
site_description: Source-to-source differentiation of Python, NumPy and CuPy code
site_dir: build/site

hooks: [docs/site_hooks.py]
exclude_docs: |
  site_hooks.py
  __pycache__/

theme:
  name: readthedocs

nav:
  - Guide: index.md
  - Using it:
      - Reading, debugging and exporting: inspecting.md
      - Coming from JAX, autograd or Tangent: migrating.md
      - Many examples at once: batching.md
      - Sparse Jacobians and Hessians: sparse.md
      - Solvers: solvers.md
      - Adding a rule: rules.md
      - jit=True: jit.md
      - The GPU: gpu.md
      - Neural networks: nn.md
      - Training: training.md
  - Reference:
      - The API: api.md
      - Signatures and docstrings: reference.md
      - The language: language.md
      - NumPy and SciPy: functions.md
      - Performance: performance.md
  - Internals:
      - One function through the compiler: compiler.md
      - Design: design.md
      - Testing: testing.md

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_root_heading: true
            show_source: false
            filters: ["!^_"]
