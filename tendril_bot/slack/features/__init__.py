"""A file for each thing that people do in Slack: what they see, and what their clicks do. None calls the model."""
