"""Databases that are not as Goalroom would have made them."""

import re

from tests.support import refused


def test_another_users_project_is_refused_and_not_taken_for_damage(project, postgres, monkeypatch):
    url = postgres.url()
    project.api().create_goal(objective="Shared")
    postgres.sql("CREATE USER stranger PASSWORD 'secret'")
    monkeypatch.setenv("GOALROOM_DATABASE_URL", re.sub(r"//.*@", "//stranger:secret@", url))
    with refused("store_write_failed"):
        project.api().get_goal()
    monkeypatch.setenv("GOALROOM_DATABASE_URL", url)
    assert project.api().get_goal().objective == "Shared"


def test_a_database_that_cannot_hold_unicode_is_refused(project, postgres, monkeypatch):
    postgres.sql("CREATE DATABASE latin ENCODING 'LATIN1' LOCALE 'C' TEMPLATE template0")
    monkeypatch.setenv("GOALROOM_DATABASE_URL", re.sub(r"/goalroom(\?|$)", r"/latin\1", postgres.url()))
    with refused("store_write_failed") as refusal:
        project.api().create_goal(objective="修复")
    assert "UTF8" in refusal.value.next


def test_a_project_name_that_was_tried_once_does_not_stick_unseen(project, postgres, scratch, monkeypatch):
    monkeypatch.setenv("GOALROOM_DATABASE_URL", postgres.url(f"project=typo-{scratch.name}"))
    project.api().create_goal(objective="Astray")
    monkeypatch.setenv("GOALROOM_DATABASE_URL", postgres.url())
    with refused("project_unnamed"):
        project.api().get_goal()
