"""What the user's own commands make of a pool."""


def test_the_user_can_read_the_diff_of_a_goal_that_is_judged_on_a_commit(pool):
    pool.write("ann", "a/new.txt", "from ann\n")
    pool.lead.accept_goal_todo_claim(**pool.team.claim(pool.team.add()))
    pool.merge("ann")
    pool.team.propose()
    assert "\n+from ann\n" in pool.project.cli("review --diff").stdout


def test_uninstall_names_the_worktrees_until_they_are_cleaned(pool):
    assert f"Worktrees stay in {pool.roots['ann'].parent}." in pool.project.cli("uninstall").stdout
    pool.team.user.clear_goal()
    pool.project.cli("pool clean")
    assert "Worktrees" not in pool.project.cli("uninstall").stdout
