"""What `benchmarks.wide` runs: applications, the interfaces to them, and the table of features."""
