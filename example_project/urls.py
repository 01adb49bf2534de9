from django.conf import settings
from django.conf.urls.static import static
from django.contrib import admin
from django.contrib.auth.views import LoginView, LogoutView
from django.urls import path

from example_project.board import views

sign_in = LoginView.as_view(
    template_name="board/sign_in.html", next_page="listings", extra_context={"title": "Sign in"}
)

urlpatterns = [
    path("", views.listings, name="listings"),
    path("post/", views.post_listing, name="post"),
    path("post/paid/", views.post_paid_listing, name="post_paid"),
    path("sign-up/", views.sign_up, name="sign-up"),
    path("sign-in/", sign_in, name="sign-in"),
    path("sign-out/", LogoutView.as_view(next_page="listings"), name="sign-out"),
    path("imports/", views.imports, name="imports"),
    path("imports/<int:pk>/", views.import_page, name="import"),
    path("imports/<int:pk>/progress/", views.import_progress, name="import-progress"),
    path("admin/", admin.site.urls),
    *static(settings.MEDIA_URL, document_root=settings.MEDIA_ROOT),
]
