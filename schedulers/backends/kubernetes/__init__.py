"""The Kubernetes back end. Start at `backend.py`. Each job is a Job of one pod, which runs `steps.pod`."""
