"""What is said about a run's segments, from sums over all rows and from the kept sample."""
