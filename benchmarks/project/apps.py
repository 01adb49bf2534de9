from importlib import import_module

from django.apps import AppConfig

from benchmarks import contenders


class ProjectConfig(AppConfig):
    name = "benchmarks.project"

    def ready(self):
        import_module(f"{self.name}.tasks")
        if hasattr(contenders.current(), "ready"):
            contenders.current().ready()
