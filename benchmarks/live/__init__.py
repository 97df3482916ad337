"""Tasks with checkable answers, put twice to a real model."""
