# The Secret `harness` holds database-url, key and vault-token.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: harness
spec:
  replicas: 2
  strategy:
    rollingUpdate: { maxSurge: 1, maxUnavailable: 0 }
  selector:
    matchLabels: { app.kubernetes.io/name: harness }
  template:
    metadata:
      labels: { app.kubernetes.io/name: harness }
    spec:
      serviceAccountName: harness
      automountServiceAccountToken: false
      enableServiceLinks: false
      # The pause before SIGTERM, the drain's 20 seconds, and 60 for write-backs.
      terminationGracePeriodSeconds: 100
      # An unmasked /proc is allowed only in a user namespace.
      hostUsers: false
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app.kubernetes.io/name: harness }
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: harness
          image: borrowser-harness
          envFrom:
            - configMapRef: { name: settings }
          env:
            - { name: BORROWSER_HARNESS_KEY_FILE, value: /run/secrets/borrowser/key }
            - { name: BORROWSER_VAULT_TOKEN_FILE, value: /run/secrets/borrowser/vault-token }
            - { name: BORROWSER_VAULT_URL, value: "http://vault:7460" }
            - name: BORROWSER_ADVERTISE_HOST
              valueFrom:
                fieldRef: { fieldPath: status.podIP }
            # For the probes.
            - { name: BORROWSER_URL, value: "http://127.0.0.1:7461" }
          ports:
            - { name: api, containerPort: 7461 }
            - { name: web, containerPort: 7462 }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
            # What bubblewrap needs. The profile is deploy/seccomp.json, copied to each node.
            procMount: Unmasked
            appArmorProfile: { type: Unconfined }
            seccompProfile: { type: Localhost, localhostProfile: borrowser/seccomp.json }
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
          # Sandboxes do not bound their own memory, and lent profiles count too.
          resources:
            requests: { cpu: "2", memory: 4Gi }
            limits: { memory: 16Gi }
          volumeMounts:
            - { name: secrets, mountPath: /run/secrets/borrowser, readOnly: true }
            - { name: tmp, mountPath: /tmp }
            - { name: profiles, mountPath: /dev/shm }
      volumes:
        - name: secrets
          secret: { secretName: harness, defaultMode: 0440 }
        - name: tmp
          emptyDir: { medium: Memory }
        # 1 GiB for each of 8 browsers and a login window, and 1 to spare.
        - name: profiles
          emptyDir: { medium: Memory, sizeLimit: 10Gi }
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: harness
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: harness
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: { app.kubernetes.io/name: harness }
---
# The ports' names declare no protocol, so a mesh detects it, for calls to a pod's address too.
apiVersion: v1
kind: Service
metadata:
  name: harness
spec:
  selector: { app.kubernetes.io/name: harness }
  ports:
    - { name: api, port: 7461, targetPort: api }
    - { name: web, port: 7462, targetPort: web }
---
# Tells a mesh of the pods' own addresses. Harnesses forward to a borrow's owner there, even while
# it drains.
apiVersion: v1
kind: Service
metadata:
  name: harness-peers
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: { app.kubernetes.io/name: harness }
  ports:
    - { name: api, port: 7461, targetPort: api }
    - { name: web, port: 7462, targetPort: web }
