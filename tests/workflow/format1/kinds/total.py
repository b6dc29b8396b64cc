import os
from pathlib import Path

import numpy

from steps import Done


class Total:
    """Adds up the partitions, five times over, and notes each round."""

    def __init__(self, answer: Path):
        self.answer, self.totals = answer, []

    def load(self, partition: Path):
        return sum(map(int, partition.read_text().split()))

    def initialize(self):
        return {"sums": numpy.zeros(2)}

    def map(self, data, state):
        return data

    def reduce(self, left, right):
        return left + right

    def update(self, state, total):
        self.totals.append(total)
        with open(f"{os.environ['SCRATCH']}/rounds", "a") as file:
            print(len(self.totals), file=file)
        sums = state["sums"] + total
        return Done(sums) if len(self.totals) == 5 else {"sums": sums}

    def finish(self, sums):
        self.answer.write_text(f"{sums.tolist()}\n")
