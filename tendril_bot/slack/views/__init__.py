"""Block Kit builders: values in, blocks out, and no calls to Slack."""
