"""What the end-to-end tests and the demo stand on: sites, deployments and clients."""
