"""The last operation of this app's migration: what its tables need that a model cannot express."""

from django.apps.registry import Apps
from django.db import router
from django.db.backends.base.schema import BaseDatabaseSchemaEditor

from django_jobs.db.sessions import known_dialects


def tune_tables(apps: Apps, editor: BaseDatabaseSchemaEditor) -> None:
    for dialect in known_dialects([editor.connection]):
        for model in apps.get_app_config("django_jobs").get_models():
            if router.allow_migrate_model(editor.connection.alias, model):
                dialect.tune(editor, model)
