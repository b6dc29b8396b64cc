"""MPI steps. Start at `prepare.py`, which places the ranks; `start.py` then has the site's launcher start them."""
