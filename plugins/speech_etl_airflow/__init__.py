"""Holds all of speech-etl that imports Airflow, the DAG itself aside. It is private: DAG files use `speech_etl_dag`."""
