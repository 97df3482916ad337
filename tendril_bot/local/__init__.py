"""What the terminal and ACP share: the operator talks to the agent directly, with no inbox between them."""
