apiVersion: v1
kind: Namespace
metadata:
  name: borrowser
  labels:
    # No container is privileged, but the stricter levels forbid the harness's AppArmor setting.
    pod-security.kubernetes.io/enforce: privileged
    pod-security.kubernetes.io/warn: restricted
