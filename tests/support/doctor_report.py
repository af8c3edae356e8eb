"""Reads what dlrun --doctor --json found."""

import json

DOCTOR = "dlrun --doctor --json"


class DoctorReport:
    """From a finished command. Checks what holds for every report."""

    def __init__(self, result):
        assert result.stdout, result.stderr
        report = json.loads(result.stdout)
        self.stderr = result.stderr
        self.findings = report["findings"]
        assert report["version"] == 1
        assert report["faults"] == len(self.of("fault"))
        assert report["warnings"] == len(self.of("warning"))
        assert result.returncode == (1 if report["faults"] else 0)
        assert all(finding["fix"] for finding in self.of("fault") + self.of("warning"))

    def of(self, severity, check=None):
        return [
            finding
            for finding in self.findings
            if finding["severity"] == severity and check in (None, finding["check"])
        ]

    def hosts(self, severity, check, words, fix=""):
        """The hosts of the one such finding whose message has `words`, and whose fix has `fix`."""
        matches = [finding for finding in self.of(severity, check) if words in finding["message"]]
        assert len(matches) == 1, json.dumps(self.findings, indent=1) + self.stderr
        assert fix in (matches[0]["fix"] or "")
        return matches[0]["hosts"]
