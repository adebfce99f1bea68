site_name: jaxsep
site_description: CMB component separation under calibration errors, in JAX
strict: true
use_directory_urls: false # so that the site opens from a folder, with no server
hooks: [scripts/site_hooks.py]
watch: [jaxsep]
extra_css: [site.css]

theme:
  name: material
  font: false # nothing is fetched from the network
  palette: { primary: blue grey, accent: deep orange }
  features: [content.code.copy, navigation.footer, navigation.tabs, navigation.sections]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 2
      slugify: !!python/object/apply:pymdownx.slugs.slugify { kwds: { case: lower } }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_section_style: list
            filters: ["!^_"]
            group_by_category: false
            inherited_members: true
            line_length: 88
            merge_init_into_class: true
            members_order: [__all__, source]
            separate_signature: true
            show_bases: false
            show_if_no_docstring: true
            show_labels: false
            show_root_toc_entry: false
            show_signature_annotations: true
            show_source: false
            summary: { classes: true, functions: true }

nav:
  - Home: index.md
  - Guides:
      - Clean real maps: guides/real-maps.md
      - Budget your instrument: guides/own-instrument.md
      - Test your own method: guides/own-method.md
      - Run a study: study.md
      - GPUs, devices and hosts: scaling.md
  - Methods:
      - Equations: equations.md
      - ILC, FastICA and α: methods.md
      - Harmonic, needlet and constrained ILCs: ilcs.md
      - Polarisation: polarisation.md
      - Audit, budget and the robust ILC: audit.md
      - Self-calibration: calibrate.md
      - Power spectra: spectra.md
      - The simulated sky: sky.md
  - Papers:
      - The calibration paper: reproduction.md
      - The BEAST paper: beast.md
      - Departures from both: departures.md
  - Reference:
      - Commands: commands.md
      - File formats: files.md
      - Instruments: instruments.md
      - Benchmarks: benchmarks.md
      - Map of the code: code.md
      - Changelog: CHANGELOG.md
  - API:
      - jaxsep: api/index.md
      - calibration: api/calibration.md
      - io: api/io.md
      - plots: api/plots.md
      - separation: api/separation.md
      - sky: api/sky.md
      - spectra: api/spectra.md
      - sphere: api/sphere.md
      - study: api/study.md
