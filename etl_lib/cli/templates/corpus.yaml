# One corpus, and so one DAG. `speech-etl build --config` and `speech-etl train --config` read this file too.
dag:
  # A folder or a manifest, local or in a bucket. For daily data use a pattern: gs://raw/calls/{{date:%Y-%m-%d}}
  source: {source}
  dataset: {dataset}
  schedule: "@daily"  # a cron expression, in UTC; remove it to run only when triggered
  train: true
  # keep_versions: 30  # expire the older ones
  # notify: my_slack  # an Airflow connection, for stopped runs, new warnings and finished models

# Any other setting may follow. These are the defaults.
# features:
#   kind: mfcc
#   dim: 13
# text:
#   tokenizer: characters
# train:
#   launcher: local
