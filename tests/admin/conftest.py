from tests.flows.conftest import broken, hand
from tests.scheduling.conftest import no_other_schedules, reports

__all__ = ["broken", "hand", "no_other_schedules", "reports"]
