"""Runs an epilogue on a product's accumulator, whichever main loop filled that."""

from warpsmith.blocks.epilogue.arrays import Small
from warpsmith.blocks.epilogue.description import Epilogue, Tile
from warpsmith.blocks.epilogue.evaluation import Evaluation

__all__ = ["Epilogue", "Evaluation", "Small", "Tile"]
