"""Generated problems, which the benchmarks and the tuning scripts draw with different seeds."""
