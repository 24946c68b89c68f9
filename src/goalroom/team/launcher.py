"""Bringing a team up and taking it down."""

import os
import shlex
import shutil
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import NamedTuple

import msgspec

from goalroom.core.ownership.pools import Pool
from goalroom.core.plan_text import MAX_OBJECTIVE, fits, some, tidy
from goalroom.core.planning import goals
from goalroom.core.refusal import LATER, Refusal, invalid
from goalroom.core.review.checks import check_runnable
from goalroom.core.seats import LEADERS, ONLY_USER, check_role
from goalroom.core.teamwork.teams import Member, Team, bad_team, check_launchable
from goalroom.hosts.wiring.suggestions import suggested_check
from goalroom.live import pulse
from goalroom.ops.base.session import Session
from goalroom.ops.ownership.pools import clean_pools, plan_pool
from goalroom.ops.planning.goals import GoalView, assign_goal, create_goal, resume_goal
from goalroom.ops.policy import allow_check, get_policy, waive
from goalroom.ops.teamwork.teams import form_team, note_move
from goalroom.store import locks
from goalroom.team import keeper, kickoffs
from goalroom.team.crew import Crew, Seen, ask, wait_for
from goalroom.team.recipes import RECIPES, Post
from goalroom.team.screens import Headless, Screens, Tmux
from goalroom.workspace import borrowing, git, worktrees

_KEEPER = (sys.executable, "-P", "-m", keeper.__name__)
_LOOK_S = 0.1


class Job(NamedTuple):
    """With no objective, the job is the open goal."""

    objective: str | None = None
    checks: tuple[str, ...] = ()
    max_turns: int | None = None
    max_tokens: int | None = None
    no_checks: bool = False
    """The user accepts an oracle's review alone."""


class Launcher:
    """Making one only looks: it refuses what cannot work, before the user is asked or anything starts."""

    def __init__(self, session: Session, team: Team, job: Job, *, supervised: bool) -> None:
        check_role(session.caller(), ONLY_USER, "a launch")
        self.session, self.team, self.job = session, team, job
        self.crew = Crew(session, team.name)
        self._supervised = supervised
        self._policy = ask(session, get_policy)
        view = self.crew.view()
        self.goal = view.goal if view.goal and view.goal.status != "complete" else None
        self.goal_id = self.goal.goal_id if self.goal else None
        self.objective = job.objective or (self.goal.objective if self.goal else None)
        self.checks = tidy([*self._policy.required_checks, *job.checks, *(view.checks if self.goal else ())])
        self._check_job()
        self._check_machine()
        self.branch = worktrees.branch_of(session.place)
        self.warnings: list[str] = []
        self._check_checkout(view.pool if self.goal else None)
        for command in self.checks:
            self._check_program(command)
        if supervised and job.objective and team.with_role("worker") and not (self.checks or job.no_checks):
            check = shlex.quote(suggested_check(session.place) or "CMD")
            step = f"Pass --check {check}, or --no-checks to rely on review alone."
            raise Refusal("no_checks", "With no check to run, no worker's change could be merged.", step)
        self.posts = {member.name: self._post(member) for member in team.members}
        self._own_words = {member.name: kickoffs.own_words(member) for member in team.members}
        for member in team.members:
            self.kickoff(member, again=True)
        self.screens: Screens = (
            Headless(stays=supervised) if team.headless else Tmux(session.place.state, team.name)
        )

    def _check_job(self) -> None:
        job, goal = self.job, self.goal
        if job.objective is not None:
            if not fits(job.objective.strip(), MAX_OBJECTIVE):
                step = "Put the detail in a file, and name it in the objective."
                raise invalid("objective", f"An objective has 1 to {MAX_OBJECTIVE} characters.", step)
            check_launchable(job.objective, "The objective")
            if goal:
                step = "Continue it with `goalroom run --resume`, or put it away with `goalroom goal clear`."
                raise Refusal("goal_already_active", f"{goal.goal_id} is still {goal.status}.", step)
        elif job.checks or job.max_tokens:
            step = "Leave it out. `goalroom check allow --required CMD` adds a check to every goal."
            raise invalid("objective", "--check and --max-tokens belong to a new objective.", step)
        for command in job.checks:
            check_runnable(command)

    def _check_machine(self) -> None:
        if not self.team.headless:
            Tmux.require()
        for member in self.team.members:
            name = member.host or member.command[0].replace("{repo}", self.session.place.root)
            if os.sep in name:
                self._check_path(member, name)
            elif not shutil.which(name):
                raise bad_team(
                    f"seats.{member.name}", f"{name} is not on PATH.", "Install it, or name another."
                )
        seats = tidy([*(member.name for member in self.team.members), (self.goal and self.goal.owner) or ""])
        is_held = self.session.store.engine.is_held
        if taken := [seat for seat in seats if not self.crew.is_running(seat) and is_held(seat)]:
            step = "End that session, or name this team's seats differently."
            raise Refusal("seat_taken", f"A session outside this team holds {some(taken)}.", step, LATER)

    def _check_path(self, member: Member, path: str) -> None:
        place, where = self.session.place, f"seats.{member.name}.command"
        if "{seat}" not in path and not shutil.which(os.path.join(place.root, path)):
            raise bad_team(where, f"{path} is not an executable file.", "Correct the path, or `chmod +x` it.")
        is_in_worktree = member.role == "worker" and not os.path.isabs(path)
        if is_in_worktree and git.attempt(place, "cat-file", "-e", f"HEAD:./{path}").returncode:
            step = f"Commit it, or write {{repo}}/{os.path.normpath(path)}."
            raise bad_team(where, f"{path} is not committed, so no worktree will have it.", step)

    def _check_checkout(self, pool: Pool | None) -> None:
        if self.team.with_role("worker") and not self.branch:
            message = "Workers need git worktrees, and no branch with a commit is checked out here."
            raise Refusal("branch_missing", message, "Commit on a branch, or pass --workers 0.", LATER)
        if pool and (pool.root, pool.branch) != (self.session.place.root, self.branch):
            step = f"Run `git switch {shlex.quote(pool.branch)}` in {pool.root}, and launch from there."
            raise Refusal("branch_changed", f"This goal's work is merged into {pool.branch}.", step, LATER)

    def _check_program(self, command: str) -> None:
        """A check that can never start would fail every merge, after the tokens are spent."""
        if cause := borrowing.missing(self.session.place, command):
            raise Refusal("check_unrunnable", f"The check `{command}` cannot run.", cause)

    def _post(self, member: Member) -> Post:
        main, team = self.session.place, self.team
        is_worker = member.role == "worker"
        has_hands = team.under(member.name, "worker") or team.under(member.name, "lead")
        works_alone = member.role in LEADERS and not has_hands
        return Post(
            member,
            main,
            cwd=os.path.join(worktrees.folder(main), member.name) if is_worker else main.root,
            commands=tidy([*self.checks, *self._policy.approved_checks, *team.allow]),
            headless=team.headless,
            edits=is_worker or works_alone,
            folder=self.crew.folder,
        )

    def kickoff(self, member: Member, *, again: bool) -> str:
        return kickoffs.render(
            self.team,
            self.posts[member.name],
            objective=self.objective,
            checks=self.checks,
            fanout=self._policy.settings["max_fanout"],
            own=self._own_words[member.name],
            again=again,
        )

    def bring_up(self) -> None:
        """Start the seats that are not running, the head last, so that it plans for a team that is there."""
        if not self.crew.running():
            take_down(self.session, self.team.name)
        ask(self.session, form_team, team=self.team)
        again = self.goal is not None and bool(self.goal.summary and self.goal.summary.total)
        self._open_goal()
        self._make_worktrees()
        missing = [member for member in self.team.members if not self.crew.is_running(member.name)]
        for wave in [m for m in missing if m.parent], [m for m in missing if not m.parent]:
            for member in wave:
                self.start(member, "start", again=again)
            self._await_handshakes(wave)

    def _open_goal(self) -> None:
        session, job = self.session, self.job
        if job.objective:
            for command in job.checks:
                ask(session, allow_check, command=command)
            self.goal_id = ask(
                session,
                create_goal,
                objective=job.objective,
                scope="local",
                validation_commands=job.checks,
                max_turns=job.max_turns or self._policy.settings["max_turns"],
                max_tokens=job.max_tokens,
            ).goal_id
        elif self.goal and self.goal.status in goals.RESUMABLE:
            why = "The user launched the team again."
            ask(session, resume_goal, goal_id=self.goal_id, resume_reason=why, additional_turns=job.max_turns)
        if self.goal_id and job.no_checks and not self.checks:
            ask(session, waive, goal_id=self.goal_id, reason="The user launched the team with --no-checks.")
        if self.goal_id and not (self.goal and self.goal.owner == self.team.head.name):
            ask(session, assign_goal, goal_id=self.goal_id, seat=self.team.head.name)

    def _make_worktrees(self) -> None:
        """Now, because a host cannot move to another folder once it has started."""
        workers = [w for w in self.team.with_role("worker") if not self.crew.is_running(w.name)]
        if workers and self.goal_id:
            # The lead may have moved paths since the first launch, and that stands.
            is_new = not (self.goal and self.goal.summary and self.goal.summary.total)
            shares = [{"seat": w.name, "owned_paths": w.owns if is_new and w.owns else None} for w in workers]
            self.warnings += ask(self.session, plan_pool, goal_id=self.goal_id, assignments=shares).warnings
        elif self.branch:
            for worker in workers:
                site = self.session.place, worker.name, self.posts[worker.name].cwd, self.branch
                self.warnings += filter(None, [worktrees.set_aside(*site)])
                worktrees.provide(*site)

    def start(self, member: Member, move: str, *, again: bool = True) -> None:
        seat, post, lock = member.name, self.posts[member.name], self.crew.lock_of(member.name)
        self.crew.stop([seat])
        if self.branch and not os.path.isdir(post.cwd):
            worktrees.provide(self.session.place, seat, post.cwd, self.branch)
        locks.make_private_folder(self.crew.folder)
        launch = RECIPES[member.host].launch(post, self.kickoff(member, again=again))
        lifeline = self.crew.supervisor_lock if self._supervised else None
        orders = keeper.Orders(post.main.state, seat, post.cwd, *launch, lifeline)
        # By file, because tmux would interpret some of a kickoff and refuse a long one.
        with open(locks.open_private(path := os.path.join(self.crew.folder, f"{seat}.json")), "wb") as file:
            file.truncate(file.write(msgspec.json.encode(orders)))
        with suppress(FileNotFoundError):
            os.unlink(lock)
        pulse.expect(post.main.state, seat)
        ask(self.session, note_move, seat=seat, move=move)
        self.screens.start(seat, [*_KEEPER, path, lock])
        wait_for(lambda: keeper.read_trace(lock), self.team.limits.start_s)

    def _await_handshakes(self, wave: Sequence[Member]) -> None:
        while wave:
            _, seats = self.crew.look(self.team, self.goal_id)
            silent = [seen for seen in seats if seen.member in wave and not seen.sight.greeted]
            if failed := next((seen for seen in silent if seen.state != "starting"), None):
                raise self._not_up(failed)
            if wave := [seen.member for seen in silent]:
                time.sleep(_LOOK_S)

    def _not_up(self, seen: Seen) -> Refusal:
        seat, host = seen.member.name, seen.member.host
        step = f"Check that `{host}` starts here, is signed in and has hooks switched on."
        if host is None:
            step = "Its command has to run `goalroom mcp`, or make a Goalroom call that writes or waits."
        if seen.sight.unhooked or (seen.facts.held and host):
            cause = "started Goalroom's server, but none of its hooks fired"
        elif not seen.sight.running:
            cause = f"exited with {seen.sight.exit_code} before its handshake"
        else:
            cause = f"made no handshake in {self.team.limits.start_s:g} s"
        step += " Then run `goalroom run --resume`." if self._supervised else " Then run `goalroom team up`."
        # Once a model has spoken, the screen may hold a body.
        tail = "" if seen.sight.unhooked else self.screens.tail(seat)
        return Refusal("seat_not_up", f"{seat} {cause}.", step, LATER, tail=tail)


@contextmanager
def launch_turn(crew: Crew) -> Iterator[None]:
    """Two launches at once take turns, and the second finds the team up."""
    descriptor = locks.open_locked(os.path.join(crew.folder, "launch"))
    try:
        yield
    finally:
        os.close(descriptor)


def take_down(session: Session, name: str) -> list[str]:
    """End a team's agents and its tmux server, and name the seats that were running."""
    crew = Crew(session, name)
    crew.stop(running := crew.running())
    if shutil.which("tmux"):
        Tmux(session.place.state, name).close()
    return running


def tidy_worktrees(session: Session, team: Team, goal: GoalView | None) -> list[str]:
    """Remove the worktrees that are no longer needed, and name those that are kept for unmerged work."""
    if goal and goal.status != "complete":
        return []
    kept, place = ask(session, clean_pools).kept, session.place
    roots = {w.name: os.path.join(worktrees.folder(place), w.name) for w in team.with_role("worker")}
    for seat, root in roots.items():  # Those of a team that never had a goal are in no pool.
        branch = worktrees.branch_of(place) if root not in kept and os.path.isdir(root) else None
        if branch and not worktrees.retire(place, seat, root, branch, ()):
            kept.append(root)
    return kept
