from tests.sandbox.conftest import authority, bench, canary, online, open_bench, open_site, other, site, stack

__all__ = ["authority", "bench", "canary", "online", "open_bench", "open_site", "other", "site", "stack"]
