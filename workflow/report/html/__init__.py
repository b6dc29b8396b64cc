"""The one-page HTML report. Start at `page.py`."""
