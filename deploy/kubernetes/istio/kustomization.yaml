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
            labels:
              sidecar.istio.io/inject: "true"
            annotations:
              # A native sidecar starts first, and outlives the drain and its write-backs.
              sidecar.istio.io/nativeSidecar: "true"
