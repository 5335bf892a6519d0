"""Borrowser's images, run with testcontainers. scripts/test-containers.sh builds them."""
