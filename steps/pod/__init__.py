"""What runs in a Kubernetes pod. Start at `worker.py`."""
