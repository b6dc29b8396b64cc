"""A world in which the real engine meets random pipelines, edits, failures and crashes.

Only the lanes are stood in for: they run attempts in this process, in a seeded order.

design    a random pipeline with its surroundings, and the edits that it undergoes
jobs      what a task does to the disk
lanes     when it does so, and the crashes
model     what a fresh run would give, worked out with none of wf's code
ledger    whether work that is handed over had been done already
project   one results folder, its commands, and the oracles that follow each
history   the order of events for a seed
"""

from simulation.history import play
from simulation.model import Violation

__all__ = ["Violation", "play"]
