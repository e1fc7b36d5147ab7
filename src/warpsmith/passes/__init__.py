"""The IR, and the passes that turn it into checked machine code. `pipeline.py` lists them."""
