from gevent import monkey

monkey.patch_all()
urlpatterns = []
