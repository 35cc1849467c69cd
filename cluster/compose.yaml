# docker compose -f cluster/compose.yaml up --build --scale worker=3
# docker compose -f cluster/compose.yaml run --rm client flagfall submit taxi
# That prints the dashboard's address with its token. On the host, put 127.0.0.1 in place of the address's host.
x-member: &member
  image: flagfall
  build: ..
  environment:
    DASK_CONFIG: /keys/dask.yaml
    DASK_SCHEDULER_ADDRESS: tls://scheduler:8786
    # On the shared volume, so that the workers see what the client downloads, and the history outlives them all.
    FLAGFALL_CACHE: /work/.flagfall/cache
    FLAGFALL_CLUSTER: /work/.flagfall/cluster
  volumes: ["keys:/keys", "work:/work"]

services:
  keys:
    <<: *member
    command: [flagfall, cluster, keys, --folder, /keys]
  scheduler:
    <<: *member
    command: [dask, scheduler, --preload, flagfall.engine.tokens, --protocol, tls, --port, "8786", --dashboard-address, ":8787"]
    ports: ["127.0.0.1:8787:8787"]
    depends_on: { keys: { condition: service_completed_successfully } }
  worker:
    <<: *member
    command: [dask, worker, --preload, flagfall.engine.tokens, --no-dashboard]
    depends_on: [scheduler]
  client:
    <<: *member
    command: [flagfall, status]
    profiles: [client]

volumes:
  keys:
  work:
