"""Training runs: their data, their loop, and the folder that they leave."""

from warpsmith.train.commands import sample, tokenize, train
from warpsmith.train.options import Options
from warpsmith.train.reports import Progress, Summary, Watcher

__all__ = ["Options", "Progress", "Summary", "Watcher", "sample", "tokenize", "train"]
