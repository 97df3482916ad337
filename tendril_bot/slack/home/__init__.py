"""App Home: what people see, and what their clicks do."""
