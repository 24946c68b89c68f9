from pathlib import Path

import pytest


class Pool:
    """The team, with ann owning a/ and bob owning b/."""

    def __init__(self, team):
        self.team, self.project, self.lead = team, team.project, team.lead
        for path in ("a/one.txt", "b/two.txt"):
            self.project.write(path, f"{path}\n")
        self.project.commit()
        self.roots = {}
        self.plan(ann=["a/**"], bob=["b"])

    def plan(self, **owned):
        shares = [{"seat": seat, "owned_paths": paths} for seat, paths in owned.items()]
        planned = self.lead.plan_pool(assignments=shares)
        self.roots |= {member.seat: Path(member.worktree) for member in planned.assignments}
        return planned

    def write(self, seat, path, text="new\n"):
        file = self.roots[seat] / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
        return file

    def git(self, seat, *args):
        return self.project.git(*args, cwd=self.roots[seat])

    def submit(self, seat, **terms):
        return getattr(self.team, seat).submit_merge(**terms).candidate_id

    def decide(self, candidate, decision, by=None, **terms):
        return (by or self.lead).decide_merge(candidate_id=candidate, decision=decision, **terms)

    def approved(self, seat, **terms):
        self.decide(candidate := self.submit(seat, **terms), "approve")
        return candidate

    def merge(self, seat, **terms):
        return self.decide(self.approved(seat, **terms), "apply")

    def state(self, candidate):
        return self.lead.get_pool(candidate_id=candidate).queue[0].state

    def main(self):
        """All that a failed merge must leave as it was."""
        views = (("rev-parse", "HEAD"), ("status", "--porcelain"), ("diff",), ("diff", "--cached"))
        return [self.project.git(*view) for view in views]

    def allow(self, script):
        """A check that runs a line of shell."""
        self.team.user.allow_check(command="sh -c")
        return f"sh -c '{script}'"


@pytest.fixture
def pool(team):
    return Pool(team)
