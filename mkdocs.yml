# The site that `make docs` builds with Zensical. docs/build_site.py fills docs_dir.
site_name: stepgraph
docs_dir: build/docs
use_directory_urls: false

theme:
  font: false
  features: [content.code.copy, navigation.footer, navigation.indexes, navigation.sections, toc.follow]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default}
    - {media: "(prefers-color-scheme: dark)", scheme: slate}

nav:
  - Home: index.md
  - tutorial.md
  - concepts.md
  - Recipes:
      - recipes/chat-front-end.md
      - recipes/webhook.md
      - recipes/two-approvers.md
      - recipes/coding-agent.md
      - recipes/slow-and-fast.md
      - recipes/comparing-prompts.md
      - recipes/store-and-observer.md
  - Agents:
      - loop.md
      - tools.md
      - models.md
      - approvals.md
      - memory.md
      - mcp.md
  - Graphs:
      - graphs.md
      - rewiring.md
      - composition.md
      - typing.md
  - Running:
      - running.md
      - waiting.md
      - durability.md
      - threads.md
      - pictures.md
      - testing.md
  - Serving:
      - server.md
      - chat.md
      - inspector.md
      - mcp-server.md
      - background.md
      - deploying.md
      - encryption.md
      - custom-stores.md
  - Moving over:
      - from-langgraph.md
      - from-spring-ai.md
  - API reference:
      - api/index.md
      - api/graphs.md
      - api/running.md
      - api/loop.md
      - api/tools.md
      - api/models.md
      - api/pictures.md
      - api/types.md
      - api/errors.md
      - api/testing.md
      - api/server.md
      - api/workers.md
      - api/stores.md
      - api/interop.md
      - api/convert.md
      - api/otel.md
  - More reference:
      - cli.md
      - storage.md
      - speed.md
      - architecture.md

markdown_extensions:
  - tables
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 4}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            extensions: [docs/griffe_extension.py]
            docstring_style: google
            docstring_options: {warn_missing_types: false, warn_unknown_params: false}
            docstring_section_style: list
            filters: ["!^_", "!^test_"]
            heading_level: 2
            line_length: 80
            members_order: [__all__, source]
            merge_init_into_class: true
            separate_signature: true
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
            show_symbol_type_heading: true
            show_symbol_type_toc: true
            signature_crossrefs: true
