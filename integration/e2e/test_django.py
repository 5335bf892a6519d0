"""The main job, on a real application."""

from pathlib import Path

from testkit.browsers import attach_page
from testkit.deployment import Deployment
from testkit.django_admin import DjangoAdmin
from testkit.session import Session


def test_one_sign_in_outlasts_a_restart(deploy: type[Deployment], tmp_path: Path) -> None:
    with DjangoAdmin(tmp_path) as django, deploy() as deployment:
        session = Session.create(deployment.cli, "--site", django.url)
        with session.login() as login, attach_page(login.url) as page:
            django.sign_in(page)

        deployment.restart()

        with session.page() as page:
            django.rename_group(page, "Publishers")
        assert django.group_name() == "Publishers"
