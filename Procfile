worker: python -m tendril_bot serve
