"""Pictures, the HTML report, and the JSON form of runs."""
