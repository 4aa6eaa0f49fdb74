# Storage servers that share nothing. Each has a name of its own, since all of a client's
# connections must reach one server: nbd://unladen-storage-0.unladen-storage, and so on.
apiVersion: v1
kind: Service
metadata:
  name: unladen-storage
spec:
  clusterIP: None
  selector: {app: unladen-storage}
  ports:
    - {name: nbd, port: 10809}
    - {name: metrics, port: 9810}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: unladen-storage
spec:
  serviceName: unladen-storage
  replicas: 2
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app: unladen-storage}
  template:
    metadata:
      labels: {app: unladen-storage}
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65534
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: server
          image: unladen
          # Set --allow to the pod network and, for the probe, the nodes'.
          args: [disk, serve, --size=64G, --store=disk, --dir=/scratch, --quota=180G, --temporary,
                 --ipaddr=0.0.0.0, --allow=10.0.0.0/8, "--metrics=0.0.0.0:9810"]
          ports:
            - {name: nbd, containerPort: 10809}
            - {name: metrics, containerPort: 9810}
          readinessProbe:
            httpGet: {path: /metrics, port: metrics}
          resources:
            requests: {cpu: "1", memory: 1Gi, ephemeral-storage: 200Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: scratch, mountPath: /scratch}
      volumes:
        - name: scratch
          emptyDir: {sizeLimit: 200Gi}
