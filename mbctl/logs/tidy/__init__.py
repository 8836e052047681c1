"""From signals with their own times to episodes."""
