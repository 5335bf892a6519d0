# The Secret `vault` holds database-url, redis-url and master.keys.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: vault
spec:
  replicas: 2
  strategy:
    rollingUpdate: { maxSurge: 1, maxUnavailable: 0 }
  selector:
    matchLabels: { app.kubernetes.io/name: vault }
  template:
    metadata:
      labels: { app.kubernetes.io/name: vault }
    spec:
      serviceAccountName: vault
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 45
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app.kubernetes.io/name: vault }
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: vault
          image: borrowser-vault
          envFrom:
            - configMapRef: { name: settings }
          env:
            - { name: BORROWSER_MASTER_KEY_FILE, value: /run/secrets/borrowser/master.keys }
            - { name: BORROWSER_REDIS_URL_FILE, value: /run/secrets/borrowser/redis-url }
            # For the probes.
            - { name: BORROWSER_URL, value: "http://127.0.0.1:7460" }
          ports:
            - { name: grpc, containerPort: 7460 }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          # Commands, so that they need no hole in a mesh's mTLS.
          startupProbe:
            exec: { command: [borrowser, health, --live] }
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 150
          livenessProbe:
            exec: { command: [borrowser, health, --live] }
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            exec: { command: [borrowser, health] }
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 2
          lifecycle:
            # Time for every proxy to learn that the pod is going.
            preStop:
              sleep: { seconds: 5 }
          resources:
            requests: { cpu: 250m, memory: 256Mi }
            limits: { memory: 1Gi }
          volumeMounts:
            - { name: secrets, mountPath: /run/secrets/borrowser, readOnly: true }
            - { name: tmp, mountPath: /tmp }
      volumes:
        - name: secrets
          secret: { secretName: vault, defaultMode: 0440 }
        - name: tmp
          emptyDir: { medium: Memory }
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: vault
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: vault
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: { app.kubernetes.io/name: vault }
---
apiVersion: v1
kind: Service
metadata:
  name: vault
spec:
  selector: { app.kubernetes.io/name: vault }
  ports:
    - { name: grpc, port: 7460, targetPort: grpc }
