"""What a fit says of itself: intervals, trust and the report."""
