"""Which fault, if any, can explain that a run or a push did not count."""

import math
from dataclasses import dataclass
from functools import cache

from chaos.history import ACK_WITHIN, Effect, Fault

LONGEST_LOCK_WAIT = 5.0  # SQLite's timeout, and more than a server allows a silent holder.
# A job that holds the GIL can freeze a thread that has a database lock. The lock is freed when the process is killed.
LONGEST_STALL = 15.0
LONGEST_RECONNECT_PAUSE = 1.0


@dataclass
class Gap:
    """A time in which a node was out of touch with its store, or getting back in touch."""

    began: float
    ended: float
    kind: str  # Of its longest fault.
    longest: float
    may_disconnect: bool = False
    ends_leases: bool = False

    @property
    def recovered(self):
        return self.ended + min(LONGEST_RECONNECT_PAUSE, (self.ended - self.began) / 2) + ACK_WITHIN

    @property
    def length(self):
        return self.recovered - ACK_WITHIN - self.began


class Excuses:
    def __init__(self, history, lethal_runs=()):
        self.history = history
        self._gaps = cache(self._find_gaps)
        self._long_waits = cache(self._find_long_waits)
        self._node_deaths = {}
        self._executor_deaths = {}
        for fault in sorted(history.faults, key=lambda fault: fault.began):
            if fault.effect is Effect.NODE_DIES:
                self._node_deaths.setdefault(fault.target, fault)
            elif fault.effect is Effect.EXECUTOR_DIES:
                self._executor_deaths.setdefault((fault.target, fault.pid), fault)
        latest_first = sorted(lethal_runs, key=lambda run: -run.began)
        self._killers = {(run.node, run.pid): run for run in latest_first if run.ended == math.inf}

    def _find_gaps(self, node):
        gaps = []
        for fault in sorted(self.history.faults, key=lambda fault: fault.began):
            if fault.effect in (Effect.OUT_OF_TOUCH, Effect.MESSAGES_LOST) and fault.reaches(node):
                length = fault.ended - fault.began
                if not gaps or fault.began > gaps[-1].recovered:
                    gaps.append(Gap(fault.began, fault.ended, fault.kind, length))
                gap = gaps[-1]
                gap.may_disconnect |= fault.kind != "freeze"
                gap.ends_leases |= fault.effect is Effect.MESSAGES_LOST
                gap.ended = max(gap.ended, fault.ended)
                gap.longest, gap.kind = max((gap.longest, gap.kind), (length, fault.kind))
        return gaps

    def _find_long_waits(self, node, has_record):
        waits = self.history.trips[node] + self.history.recordings[node] * has_record
        died_at = self._node_deaths[node].began if node in self._node_deaths else math.inf
        long = (wait for wait in waits if min(wait.ended, died_at) > wait.began + ACK_WITHIN / 2)
        return sorted(long, key=lambda wait: wait.began)

    def _gaps_during(self, span):
        """From its start until it should have been acknowledged."""
        until = self._ack_due(span, min(span.ended, self.stopped_at(span)))
        return [gap for gap in self._gaps(span.node) if gap.began <= until and span.began <= gap.recovered]

    def _ack_due(self, span, ended):
        """Later, if its worker is seen to have been held up by a store just then."""
        if span.transaction:
            ended = max(ended, min(span.transaction.ended, ended + LONGEST_LOCK_WAIT))
        due = ended + self.history.ack_within
        for wait in self._long_waits(span.node, span.has_record):
            if wait.began <= due and wait.ended > ended:
                due = max(due, min(wait.ended + ACK_WITHIN, ended + LONGEST_STALL))
        return due

    def stopped_at(self, span):
        """When it ended, or else the first moment at which its process may have died."""
        if span.ended < math.inf:
            return span.ended
        process = span.node, span.pid
        deaths = self._node_deaths.get(span.node), self._executor_deaths.get(process), self._killers.get(process)
        return max(span.began, min((death.began for death in deaths if death), default=math.inf))

    def _settled_at(self, span):
        return max([self._ack_due(span, span.ended), *(gap.recovered for gap in self._gaps_during(span))])

    def _node_death(self, span):
        death = self._node_deaths.get(span.node)
        return death if death and death.began <= self._settled_at(span) else None

    def _executor_death(self, span):
        process, settled = (span.node, span.pid), self._settled_at(span)
        kill, killer = self._executor_deaths.get(process), self._killers.get(process)
        if kill and kill.began <= settled:
            return kill
        if killer and killer is not span and killer.began <= settled:
            return Fault("lethal sibling", Effect.EXECUTOR_DIES, killer.began, killer.began, *process)
        return None

    def lost_lease(self, run):
        """A gap shorter than the lease explains nothing: the worker must ride it out, where the store allows."""
        return next((gap for gap in self._gaps_during(run) if gap.length >= self._endurance(gap)), None)

    def _endurance(self, gap):
        is_fatal = gap.ends_leases or (gap.may_disconnect and not self.history.survives_reconnect)
        return 0 if is_fatal else self.history.lease

    def undone(self, run, before, uses_database=False):
        """The kind of fault, begun by the time `before`, that made this run's job run again."""
        if uses_database and run.error == "OperationalError" and run.ended >= run.began + LONGEST_LOCK_WAIT:
            return "lock timeout"
        causes = [self._node_death(run), self.lost_lease(run)]
        if uses_database:
            causes += self._gaps_during(run)
        # The supervisor knows of each success at once, so an executor takes only its running jobs with it.
        if run.is_threads_last:
            causes.insert(0, self._executor_death(run))
        return next((cause.kind for cause in causes if cause and cause.began <= before), None)

    def stale(self, run):
        """The kind of fault that let this run start on a claim that had already passed to another worker."""
        gap, death = self.lost_lease(run), self._node_deaths.get(run.node)
        if gap and run.began >= gap.began + self._endurance(gap):
            return gap.kind
        return death.kind if death and death.began <= run.began else None

    def unanswered_pushes(self, job_id):
        """Each may have put one more copy of the job in the broker."""
        hits = self._node_death, self._executor_death, self._gaps_during
        return sum(any(hit(push) for hit in hits) for push in self.history.pushes[job_id])
