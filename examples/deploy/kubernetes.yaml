# Not run: no cluster was at hand. It needs the image of `Containerfile`, a volume claim `umiak-models`
# with the folders `det` and `rec`, and a token:
#
#   kubectl create secret generic umiak --from-literal=token="$(openssl rand -hex 32)"
apiVersion: apps/v1
kind: Deployment
metadata:
  name: umiak
spec:
  replicas: 2
  selector:
    matchLabels: {app: umiak}
  template:
    metadata:
      labels: {app: umiak}
    spec:
      # Longer than --timeout, so that every accepted request can finish.
      terminationGracePeriodSeconds: 75
      securityContext: {runAsNonRoot: true, fsGroup: 10001}
      containers:
        - name: umiak
          image: umiak
          args: [--det, /models/det, --rec, /models/rec, --timeout, "60"]
          env:
            - name: UMIAK_TOKEN
              valueFrom:
                secretKeyRef: {name: umiak, key: token}
          ports:
            - {name: http, containerPort: 8080}
          resources:
            requests: {cpu: "8", memory: 4Gi}
            limits: {memory: 8Gi, nvidia.com/gpu: 1}
          startupProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 2
            failureThreshold: 300
          readinessProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 2
          # Only a new process gets a lost GPU back. A full queue does not fail this.
          livenessProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 10
          lifecycle:
            # Lets the service stop sending requests before the server stops listening.
            preStop:
              exec: {command: [sleep, "5"]}
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true}
          volumeMounts:
            - {name: models, mountPath: /models, readOnly: true}
            - {name: kernels, mountPath: /home/umiak/.cache}
      volumes:
        - name: models
          persistentVolumeClaim: {claimName: umiak-models, readOnly: true}
        - name: kernels
          emptyDir: {}
---
apiVersion: v1
kind: Service
metadata:
  name: umiak
spec:
  selector: {app: umiak}
  ports:
    - {name: http, port: 8080, targetPort: http}
