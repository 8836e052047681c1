"""Jobs that join plants, models and controllers."""
