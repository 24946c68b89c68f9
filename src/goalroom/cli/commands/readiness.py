import click

from goalroom.cli import views
from goalroom.cli.common import as_option, json_option, plain, run, session, show
from goalroom.core.refusal import Refusal
from goalroom.live.cancel import Cancel
from goalroom.ops.proof.readiness import Readiness, assess, zob_coms_readiness


@click.command("readiness")
@as_option
@json_option
def command() -> None:
    """Probe the store, the ledgers, the network settings and the guards. Exits with 1 on FAIL."""
    try:
        readiness = run(zob_coms_readiness)
    except Refusal:
        if _store_opens():
            raise
        readiness = assess(session(), session().progress, Cancel())
    show(readiness, lambda: _view(readiness))
    if readiness.no_ship:
        raise SystemExit(1)


def _store_opens() -> bool:
    """No operation starts on a store that does not, and that is just when a report is wanted."""
    try:
        with session().store.read():
            return True
    except Refusal:
        return False


def _view(readiness: Readiness) -> str:
    from goalroom.ops.proof.probes import probes

    claims = {probe.name: probe.claim for probe in probes(session())}
    width, lines = max(map(len, claims)), []
    for outcome in readiness.checks:
        about = views.dim(claims[outcome.name]) if outcome.passed else plain(outcome.detail)
        lines.append(f"{views.coloured('PASS' if outcome.passed else 'FAIL')} {outcome.name:{width}} {about}")
        if outcome.next:
            lines.append(f"     {click.style('next', bold=True)}: {plain(outcome.next)}")
    failed = len(readiness.failed_checks)
    summary = f"{failed} of {len(claims)} probes failed. Do not ship." if failed else "every probe passed."
    return "\n".join([*lines, f"{views.coloured(readiness.verdict)}: {summary}"])
