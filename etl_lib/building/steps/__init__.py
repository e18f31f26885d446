"""One module for each task of the DAG. The steps pass small references, and share nothing but storage."""
