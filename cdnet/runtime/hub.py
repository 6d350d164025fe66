"""Files on the Hugging Face Hub, fetched by its own client.

The client retries, resumes a cut transfer, and honours `HF_ENDPOINT`, `HF_TOKEN` and `HF_HOME`.
"""

import dataclasses
from pathlib import Path

from cdnet.runtime.errors import UserError


@dataclasses.dataclass(frozen=True)
class HubFile:
    """One file of a Hugging Face repository, at one revision."""

    repository: str
    revision: str  # A full commit hash, or a branch.
    name: str
    repository_type: str = "model"  # Or "dataset".

    def __str__(self) -> str:
        return f"{self.name} of {self.repository} (Hugging Face, revision {self.revision})"

    def cached(self) -> Path | None:
        """Returns the file if it is in Hugging Face's cache. This makes no request."""
        import huggingface_hub  # It is slow to import.

        path = huggingface_hub.try_to_load_from_cache(
            self.repository, self.name, revision=self.revision, repo_type=self.repository_type
        )
        return Path(path) if isinstance(path, str) else None

    def download(self, advice: str, folder: str | None = None) -> Path:
        """Downloads the file into Hugging Face's cache or, if given, the folder.

        The error for a failed download ends with `advice`.
        """
        import huggingface_hub

        try:
            return Path(
                huggingface_hub.hf_hub_download(
                    self.repository,
                    self.name,
                    revision=self.revision,
                    repo_type=self.repository_type,
                    cache_dir=folder,
                )
            )
        except Exception as error:  # The errors of its HTTP and Xet libraries share no other base.
            raise UserError(
                f"{self} could not be downloaded: {error.__cause__ or error}\n{advice}"
            ) from error
