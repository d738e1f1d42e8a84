"""What the stand-in has that CuPy lacks: counts of the traffic between host and device."""

from dataclasses import dataclass


@dataclass
class Counters:
    uploads: int = 0  # copies from the host, including those of host indices
    downloads: int = 0  # copies of an array to the host
    syncs: int = 0  # waits for the device: each download, and each result whose shape depends on data

    def reset(self):
        self.uploads = self.downloads = self.syncs = 0

    def snapshot(self):
        """Return (uploads, downloads, syncs)."""
        return self.uploads, self.downloads, self.syncs


counters = Counters()
