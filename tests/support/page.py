from prometheus_client.parser import text_string_to_metric_families


class Page:
    """A /metrics page, as a scraper sees it."""

    def __init__(self, text):
        self.text = text
        self.samples = [s for family in text_string_to_metric_families(text) for s in family.samples]

    def series(self, name, **labels):
        return [s for s in self.samples if s.name == name and labels.items() <= s.labels.items()]

    def values(self, name, **labels):
        return [sample.value for sample in self.series(name, **labels)]

    def value(self, name, **labels):
        """The one matching value, or None if it is absent."""
        values = self.values(name, **labels)
        assert len(values) <= 1, f"{len(values)} series match {name} {labels}"
        return values[0] if values else None

    def reads(self, outcome):
        return self.value("tpuguard_reads_total", outcome=outcome)

    @property
    def holds(self):
        return {sample.labels["reason"] for sample in self.series("tpuguard_hold") if sample.value}

    @property
    def tensorcore(self):
        return self.values("tpu_tensorcore_utilization_ratio")
