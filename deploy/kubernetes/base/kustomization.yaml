# Apply ../istio or ../linkerd, or an overlay of your own. With neither a mesh nor TLS settings,
# the services refuse to listen.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: borrowser
resources:
  - namespace.yaml
  - vault.yaml
  - harness.yaml
  - network-policy.yaml
configMapGenerator:
  - name: settings
    literals:
      - BORROWSER_LOG_FORMAT=json
      - BORROWSER_DATABASE_URL_FILE=/run/secrets/borrowser/database-url
      # Where clients reach the web port. Replace it if they come through an ingress.
      - BORROWSER_CDP_PUBLIC_URL=ws://harness.borrowser.svc:7462
