from tests.celery_bridge.shop.celery import app

__all__ = ["app"]
