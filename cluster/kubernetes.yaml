# Push the image where the cluster can pull it, and put its name below. Then:
#   flagfall cluster keys --folder keys
#   kubectl create secret generic flagfall-keys --from-file keys/cluster.pem
#   kubectl create secret generic flagfall-store --from-env-file store.env    (AWS_ACCESS_KEY_ID and so on)
#   kubectl apply -f cluster/kubernetes.yaml
#   kubectl port-forward service/flagfall 8786 8787
#   DASK_CONFIG=keys/dask.yaml flagfall submit taxi s3://BUCKET/trips --out s3://BUCKET/run --scheduler tls://127.0.0.1:8786
apiVersion: v1
kind: Service
metadata: { name: flagfall }
spec:
  selector: { app: flagfall, role: scheduler }
  ports:
    - { name: scheduler, port: 8786 }
    - { name: dashboard, port: 8787 }
---
# TLS does not cover the dashboard or the ranks' sockets, so only the cluster's own pods may connect.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: { name: flagfall }
spec:
  podSelector: { matchLabels: { app: flagfall } }
  ingress:
    - from: [{ podSelector: { matchLabels: { app: flagfall } } }]
---
apiVersion: apps/v1
kind: Deployment
metadata: { name: flagfall-scheduler }
spec:
  selector: { matchLabels: { app: flagfall, role: scheduler } }
  template:
    metadata: { labels: { app: flagfall, role: scheduler } }
    spec:
      securityContext: { runAsNonRoot: true, runAsUser: 1000, fsGroup: 1000 }
      volumes: [{ name: keys, secret: { secretName: flagfall-keys, defaultMode: 288 } }]
      containers:
        - name: scheduler
          image: flagfall
          command: [dask, scheduler, --preload, flagfall.engine.tokens, --protocol, tls, --port, "8786", --dashboard-address, ":8787"]
          args: [--tls-ca-file, /keys/cluster.pem, --tls-cert, /keys/cluster.pem, --tls-key, /keys/cluster.pem]
          envFrom: [{ secretRef: { name: flagfall-store, optional: true } }] # to serve the jobs' reports
          volumeMounts: [{ name: keys, mountPath: /keys, readOnly: true }]
          resources: { requests: { cpu: "1", memory: 1Gi } }
---
apiVersion: apps/v1
kind: Deployment
metadata: { name: flagfall-worker }
spec:
  replicas: 3
  selector: { matchLabels: { app: flagfall, role: worker } }
  template:
    metadata: { labels: { app: flagfall, role: worker } }
    spec:
      securityContext: { runAsNonRoot: true, runAsUser: 1000, fsGroup: 1000 }
      volumes: [{ name: keys, secret: { secretName: flagfall-keys, defaultMode: 288 } }]
      containers:
        - name: worker
          image: flagfall # for GPUs: the gpu target, and nvidia.com/gpu: 1 among the limits
          command: [dask, worker, "tls://flagfall:8786", --nthreads, "2", --memory-limit, 3GB, --no-dashboard, --preload, flagfall.engine.tokens]
          args: [--tls-ca-file, /keys/cluster.pem, --tls-cert, /keys/cluster.pem, --tls-key, /keys/cluster.pem]
          envFrom: [{ secretRef: { name: flagfall-store, optional: true } }]
          volumeMounts: [{ name: keys, mountPath: /keys, readOnly: true }]
          resources: { limits: { cpu: "2", memory: 6Gi } }
