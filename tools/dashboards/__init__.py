"""The Grafana dashboards, built with the Foundation SDK. `make manifests` writes them."""
