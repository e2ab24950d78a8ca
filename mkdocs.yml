# ./dev docs copies the pages to docs_dir, and then runs MkDocs.
site_name: Sennit
docs_dir: build/site-pages
site_dir: build/site
use_directory_urls: false
not_in_nav: |
  /abi/
  /bindings/
  /rust/

theme:
  name: material
  # The site loads nothing from other hosts.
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
  - docs/api.md
  - docs/architecture.md
  - docs/bindings.md
  - docs/services.md
  - docs/collectives.md
  - docs/compatibility.md
  - docs/concepts.md
  - docs/contributing.md
  - docs/failure.md
  - docs/gpu.md
  - docs/libfabric.md
  - docs/networks.md
  - docs/one-host.md
  - docs/packaging.md
  - docs/paths.md
  - docs/performance.md
  - docs/pooled.md
  - docs/porting.md
  - docs/python-api.md
  - docs/python.md
  - docs/rdma.md
  - docs/rust.md
  - docs/security.md
  - docs/settings.md
  - docs/tools.md
  - docs/torch.md
  - docs/transports.md
  - docs/troubleshooting.md
  - docs/wire.md
  - Rust reference: rust/sennit/index.html
  - CHANGELOG.md
