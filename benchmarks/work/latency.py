import random
import statistics
import time

from django.conf import settings

from benchmarks import contenders
from benchmarks.tally import Tally
from benchmarks.work import work

WARM_UP = 15
SAMPLES = 60


@work("Dispatch to start on an idle worker", "ms")
def latency(trial):
    count = WARM_UP + max(5, round(SAMPLES * trial.scale))
    trial.expect(count)
    trial.start_workers()
    sent = trial.call(produce, count)
    trial.wait_for_jobs()
    return statistics.median(trial.tally.times[number] - sent[number] for number in range(WARM_UP, count)) / 1e6


def produce(count):
    """Return the time at which each dispatch began."""
    tally = Tally(settings.TRIAL["tally"])
    sent = []

    def paced():
        # Uneven gaps that ignore completions, so that no poller falls into step with them.
        gaps = random.Random(0)
        deadline = time.monotonic() + 30
        for number in range(count):
            while number and not tally.runs[0]:
                if time.monotonic() > deadline:
                    raise TimeoutError("No worker ran the first job.")
                time.sleep(0.01)
            time.sleep(gaps.uniform(0.015, 0.035))
            sent.append(time.monotonic_ns())
            yield number

    contenders.current().dispatch_each(contenders.job("noop"), paced())
    return sent
