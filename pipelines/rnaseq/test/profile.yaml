# For small data on a small machine.
max: {cpus: 2, memory: 3G}
