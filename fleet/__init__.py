"""Runs on other machines: Temporal hands out the jobs, and a shared store holds their files."""
