"""The scripts behind every fitted constant, such as `python -m tuning.tsp`."""
