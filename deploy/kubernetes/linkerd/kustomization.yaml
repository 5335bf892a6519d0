apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: borrowser
resources:
  - ../base
  - mesh.yaml
configMapGenerator:
  - name: settings
    behavior: merge
    literals: [BORROWSER_MESH=true]
patches:
  - target: { kind: Deployment }
    patch: |
      apiVersion: apps/v1
      kind: Deployment
      metadata:
        name: any
      spec:
        template:
          metadata:
            annotations:
              linkerd.io/inject: enabled
              # The services speak plain TCP, so the mesh must not.
              config.linkerd.io/default-inbound-policy: all-authenticated
              # A native sidecar starts first, and outlives the drain and its write-backs.
              config.alpha.linkerd.io/proxy-enable-native-sidecar: "true"
