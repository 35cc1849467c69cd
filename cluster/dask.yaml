# Dask settings that suit Flagfall. Put this file in /etc/dask or ~/.config/dask.
distributed:
  admin:                      # at their defaults, these timers cost the scheduler more than a job's tasks do
    tick:
      interval: 500ms
    system-monitor:
      interval: 2s
  scheduler:
    allowed-failures: 5       # a submitted job's driver is a task, and may outlive several workers
    worker-ttl: 2 minutes     # a machine that dies without closing its sockets is given up after this
  worker:
    memory:
      target: false           # blocks live in Zarr and results are small, so there is nothing to spill
      spill: false
