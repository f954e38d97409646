from django.urls import include, path

urlpatterns = [
    path("", include("api.urls")),
    path("", include("dashboard.urls")),
]
handler500 = "apportion.outage.server_error"
