"""Files of rows: delimited text, JSON and Parquet, and what their columns mean."""
