site_name: speech-etl
site_dir: build/site
strict: true
use_directory_urls: false  # so that the pages also open from disk

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false  # the theme would fetch its fonts from another host
  features: [content.code.copy, navigation.footer, navigation.sections, navigation.tabs, search.highlight]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default, primary: blue grey}
    - {media: "(prefers-color-scheme: dark)", scheme: slate, primary: blue grey}
extra_css: [site.css]

plugins:
  - search:
      separator: '[\s\-.=,()`]+'  # so that cut_seconds finds source.cut_seconds

markdown_extensions:
  - pymdownx.highlight: {pygments_lang_class: true}
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}

nav:
  - Start: index.md
  - Tutorial: tutorial.md
  - Guides:
      - Build a dataset:
          - guides/building.md
          - guides/adding-data.md
          - guides/long-recordings.md
          - guides/subtitles.md
      - Clean it:
          - guides/warnings.md
          - guides/wrong-transcripts.md
          - guides/functions.md
          - guides/labelling.md
      - Train on it:
          - guides/loading.md
          - guides/augmenting.md
          - guides/training.md
          - guides/finetuning.md
          - guides/comparing.md
          - guides/exporting.md
      - Keep it running:
          - guides/scheduling.md
          - guides/deploying.md
          - guides/versions.md
          - guides/erasing.md
  - Reference:
      - reference/commands.md
      - reference/settings.md
      - Data:
          - reference/sources.md
          - reference/timed.md
          - reference/recordings.md
          - reference/text.md
          - reference/features.md
          - reference/datasets.md
          - reference/filters.md
          - reference/format.md
      - Quality:
          - reference/checks.md
          - reference/listener.md
          - reference/corrections.md
          - reference/functions.md
      - Training:
          - reference/loader.md
          - reference/training.md
          - reference/evaluation.md
          - reference/exports.md
          - reference/toolkit.md
      - Operations:
          - reference/airflow.md
          - reference/deployment.md
          - reference/erasing.md
  - Performance: performance.md
  - Contributing:
      - architecture.md
      - development.md
