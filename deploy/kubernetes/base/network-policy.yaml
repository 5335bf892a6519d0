# Every pod: nothing comes in, and only DNS, PostgreSQL and OTLP go out. The others add to this.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: default
spec:
  podSelector: {}
  policyTypes: [Ingress, Egress]
  egress:
    - ports:
        - { port: 53, protocol: UDP }
        - { port: 53 }
        - { port: 4317, endPort: 4318 }
        - { port: 5432 }
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: vault
spec:
  podSelector:
    matchLabels: { app.kubernetes.io/name: vault }
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - podSelector:
            matchLabels: { app.kubernetes.io/name: harness }
      ports: [{ port: 7460 }]
  egress:
    - ports: [{ port: 6379 }]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: harness
spec:
  podSelector:
    matchLabels: { app.kubernetes.io/name: harness }
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - podSelector:
            matchLabels: { app.kubernetes.io/name: harness }
        - namespaceSelector:
            matchLabels: { borrowser-client: "true" }
      ports: [{ port: 7461, endPort: 7462 }]
  egress:
    - to:
        - podSelector: {}
      ports: [{ port: 7460, endPort: 7462 }]
    # Sites and cloud providers. Allow a range of BORROWSER_PRIVATE_NETWORKS in a policy of your own.
    - to:
        - ipBlock:
            cidr: 0.0.0.0/0
            except: [10.0.0.0/8, 100.64.0.0/10, 169.254.0.0/16, 172.16.0.0/12, 192.168.0.0/16]
        - ipBlock: { cidr: "2000::/3" }
