"""Measures a card's special-function unit. docs/special-functions.md gives the commands."""

import argparse
import json
import sys

import card
from fit import fit
from verify import verify

from support.special import digests
from warpsmith.isa.meaning.special import FUNCTIONS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("fit", help="print the coefficients")
    commands.add_parser("record", help="print the hashes that the tests replay")
    verifier = commands.add_parser("verify", help="compare the model with the card on all 2**32 inputs")
    verifier.add_argument("--functions", nargs="+", choices=FUNCTIONS, default=list(FUNCTIONS))
    options = parser.parse_args()
    if options.command == "fit":
        print(fit(card.evaluate), end="")
    elif options.command == "record":
        answers = {function: digests(card.evaluate, function) for function in FUNCTIONS}
        print(json.dumps({"card": card.name(), "sha256": answers}, indent=2))
    elif not verify(options.functions):
        sys.exit(1)


if __name__ == "__main__":
    main()
