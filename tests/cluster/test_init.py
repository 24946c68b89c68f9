"""`goalroom init` on a shared database."""


def test_init_names_the_project_that_a_clone_lands_in(project, clone):
    project.seat("lead", "lead").create_goal(objective="Ship it")
    said = project.cli("init --host claude", cwd=clone()).stdout

    assert f"shared project {project.user.session.store.engine.name} (seats: 1, goals: 1)" in said
    assert "project=NAME" in said


def test_a_dry_run_creates_no_project(project):
    assert "shared project" not in project.cli("init --host claude --dry-run").stdout
    assert not project.user.session.store.exists()
