import os
import sys

# Python's images turn the bytecode cache off, and every process that a test starts would compile Tendril again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False
