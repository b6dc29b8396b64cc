"""Results, stores and published trees in S3. Start at `mirror.py`. Only `opening.py` works without obstore."""
