"""Gangs: the processes (ranks) of one torch or XGBoost training, which must all run at once.

The job's driver runs the `launcher`. That starts a `supervisor` task on a worker for each rank, and the task
starts the `rank` as a child process. Messages go back by the same route.
"""
