web: python -m tendril_bot serve
