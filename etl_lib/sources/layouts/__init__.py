"""One module for each name in `etl_lib.settings.source.LAYOUTS`. `etl_lib.sources.read.Layout` says what it holds."""
