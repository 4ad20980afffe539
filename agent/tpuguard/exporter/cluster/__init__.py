"""The exporter's use of the API server: two watches, its Events and its node conditions."""
