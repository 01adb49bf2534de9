"""A program that forks, and prints which exit hooks run in which process."""

import atexit
import os
import threading
import weakref
from functools import partial

from django_jobs import private_apis

say = partial(print, flush=True)

if __name__ == "__main__":
    atexit.register(say, "parent-hook")
    weakref.finalize(say, say, "parent-finalizer")
    if os.fork() == 0:
        say(private_apis.interpreter_flags()[0])
        private_apis.forget_exit_hooks()
        atexit.register(say, "child-hook")
        weakref.finalize(say, say, "child-finalizer")
        threading.Timer(0.05, say, ["thread"]).start()
        private_apis.join_threads()
        private_apis.run_exit_hooks()
        os._exit(0)
    os.wait()
    say("child has exited")
