# ./dev docs copies the pages to docs_dir, and then runs MkDocs.
site_name: Sennit
docs_dir: build/site-pages
site_dir: build/site
use_directory_urls: false
# This links to core/, which the site has already.
exclude_docs: /bindings/rust/sennit-sys/vendor/
not_in_nav: |
  /abi/
  /benchmarks/
  /bindings/
  /core/
  /rust/
  /tests/

theme:
  name: material
  font: false
  features: [navigation.sections, navigation.footer, content.code.copy]

markdown_extensions:
  - pymdownx.superfences
  - toc:
      permalink: true
      # The same anchors as the plain files have on a code host.
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [bindings/python]
          options:
            allow_inspection: false
            inherited_members: true
            merge_init_into_class: true
            show_bases: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
            filters: ["!^_"]

nav:
  - README.md
  - Tutorial: docs/tutorial.md
  - Guides:
      - docs/python.md
      - docs/rust.md
      - docs/services.md
      - docs/tensors.md
      - docs/training.md
      - docs/mpi.md
      - docs/dask.md
      - docs/security.md
      - docs/troubleshooting.md
      - docs/bindings.md
  - Reference:
      - docs/api.md
      - docs/python-api.md
      - Rust reference: rust/sennit/index.html
      - docs/settings.md
      - docs/tools.md
      - docs/wire.md
      - docs/performance.md
      - docs/compatibility.md
      - docs/packaging.md
      - CHANGELOG.md
  - How it works:
      - docs/how-it-works.md
      - docs/transports.md
      - docs/networks.md
      - docs/failure.md
      - docs/glossary.md
      - docs/architecture.md
      - docs/contributing.md
