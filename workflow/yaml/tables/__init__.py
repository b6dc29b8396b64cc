"""Tables: where their rows come from, and how they are joined.

Joins are made in `joins.py`: an inner join, a left join for a `partial` table, or a product if no column is shared.
Start at `catalog.py`, which holds a pipeline's tables. `sources.py` reads them, and `query.py` selects from them.
"""
