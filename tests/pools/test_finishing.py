from tests.support import refused


def test_a_goal_is_not_proposed_while_work_is_unmerged(pool):
    pool.write("ann", "a/new.txt")
    pool.lead.accept_goal_todo_claim(**pool.team.claim(pool.team.add()))
    with refused("unmerged_work"):
        pool.team.propose()
    pool.merge("ann")
    pool.team.propose()
    pool.team.decide()
    pool.team.finish()
    assert len(pool.team.user.clean_pools().removed) == 2
    assert not pool.roots["ann"].parent.exists()
