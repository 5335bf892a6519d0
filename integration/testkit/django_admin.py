"""Django's admin as a real site to sign in to. Its login is a cookie that ends with the browser."""

import secrets
import sqlite3
import sys
from contextlib import closing
from pathlib import Path
from typing import Any, Self

from playwright.sync_api import Page

from testkit.process import Process

USER = "admin"
PASSWORD = "correct-horse"

urlpatterns: list[Any] = []  # This module is also the project's URL configuration.


class DjangoAdmin:
    """Starts with one record to edit: a group named `Editors`."""

    def __init__(self, folder: Path) -> None:
        self._database = folder / "django.db"

    def __enter__(self) -> Self:
        argv = [sys.executable, "-m", __name__, str(self._database)]
        self._process = Process(argv, cwd=Path(__file__).parents[1])
        self.url = self._process.ready()["url"]
        return self

    def __exit__(self, *_: object) -> None:
        self._process.stop()

    def sign_in(self, page: Page) -> None:
        page.goto(f"{self.url}/admin/")
        page.get_by_label("Username").fill(USER)
        page.get_by_label("Password").fill(PASSWORD)
        page.get_by_role("button", name="Log in").click()
        page.get_by_role("heading", name="Site administration").wait_for()

    def rename_group(self, page: Page, name: str) -> None:
        page.goto(f"{self.url}/admin/auth/group/1/change/")
        assert "Change group" in page.title(), f"signed out: at {page.url}"
        page.locator("#id_name").fill(name)
        page.get_by_role("button", name="Save", exact=True).click()
        page.get_by_text("was changed successfully").wait_for()

    def group_name(self) -> str:
        with closing(sqlite3.connect(self._database)) as database:
            return str(database.execute("SELECT name FROM auth_group").fetchone()[0])


def _configure(database: str) -> None:
    import django
    from django.conf import settings

    apps = ["admin", "auth", "contenttypes", "sessions", "messages", "staticfiles"]
    processors = [
        "django.template.context_processors.request",
        "django.contrib.auth.context_processors.auth",
        "django.contrib.messages.context_processors.messages",
    ]
    settings.configure(
        SESSION_EXPIRE_AT_BROWSER_CLOSE=True,
        SECRET_KEY=secrets.token_hex(32),
        ALLOWED_HOSTS=[".localhost"],
        ROOT_URLCONF=__name__,
        STATIC_URL="/static/",
        DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": database}},
        INSTALLED_APPS=[f"django.contrib.{app}" for app in apps],
        MIDDLEWARE=[
            "django.contrib.sessions.middleware.SessionMiddleware",
            "django.middleware.csrf.CsrfViewMiddleware",
            "django.contrib.auth.middleware.AuthenticationMiddleware",
            "django.contrib.messages.middleware.MessageMiddleware",
        ],
        TEMPLATES=[
            {
                "BACKEND": "django.template.backends.django.DjangoTemplates",
                "APP_DIRS": True,
                "OPTIONS": {"context_processors": processors},
            }
        ],
    )
    django.setup()


def _serve() -> None:
    # Models can be imported only once Django is configured.
    from django.contrib import admin
    from django.contrib.auth.models import Group, User
    from django.contrib.staticfiles.handlers import StaticFilesHandler
    from django.core.handlers.wsgi import WSGIHandler
    from django.core.management import call_command
    from django.core.servers import basehttp
    from django.urls import path

    urlpatterns.append(path("admin/", admin.site.urls))
    call_command("migrate", verbosity=0)
    User.objects.create_superuser(USER, password=PASSWORD)
    Group.objects.create(name="Editors")

    def announce(port: int) -> None:
        print(f"ready url=http://django.localhost:{port}", flush=True)

    application = StaticFilesHandler(WSGIHandler())
    basehttp.run("127.0.0.1", 0, application, threading=True, on_bind=announce)


if __name__ == "__main__":
    _configure(sys.argv[1])
    _serve()
