"""The stats worker: figures over sliding windows of `verdicts`."""
