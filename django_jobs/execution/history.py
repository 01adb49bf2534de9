from typing import NamedTuple


class History(NamedTuple):
    """What is known about a message that has been delivered before."""

    unended_starts: int = 0
    # The fields below say how the job's last run ended, if this supervisor saw it end. The job's retry policy then
    # decides whether it runs again.
    timed_out: bool = False
    death: str = ""
    ran_for: float = 0.0

    @property
    def was_witnessed(self) -> bool:
        """Whether only this worker knows how the last run ended. Postponing the job would lose that."""
        return self.timed_out or bool(self.death)
