"""Runs dedup on a pipeline: follows its topics, and proposes moves to the routers."""
