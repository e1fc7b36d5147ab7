"""Training runs: their text, their loop, and the folder that they leave."""
