"""One download of the search model for all tests and benchmarks, however many data folders they make."""

from pathlib import Path


def share_model_cache(data_dir):
    shared = Path.home() / ".cache" / "tendril" / "models"
    shared.mkdir(parents=True, exist_ok=True)
    (data_dir / "cache").mkdir(parents=True)
    (data_dir / "cache" / "models").symlink_to(shared)
