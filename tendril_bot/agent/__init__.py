"""The turn, the model's three tools and the model providers. Strands is used here and nowhere else."""
